BIN := .venv/bin
PYTHON ?= python3

.PHONY: test lint demo bench constraints

test: lint
	$(BIN)/pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/installed
	$(BIN)/python -m examples.demo $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

constraints: .venv/installed
	$(BIN)/uv pip compile -q pyproject.toml --extra dev --no-header --no-annotate -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/uv || ($(PYTHON) -m venv .venv && $(BIN)/pip install -q -c constraints.txt uv)
	$(BIN)/uv pip install -q --python $(BIN)/python -c constraints.txt -e '.[dev]'
	touch $@
