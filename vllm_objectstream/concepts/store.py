"""Concepts on disk: one safetensors file each. `docs/names.md` gives the format."""

import logging
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from vllm_objectstream.concepts.catalog import Concept, Kind
from vllm_objectstream.concepts.examples import Example, Form
from vllm_objectstream.errors import StorageError
from vllm_objectstream.memory.tokens import Box
from vllm_objectstream.state import Account

logger = logging.getLogger("vllm.objectstream")

KEY_RECIPE = 1  # raise it when keys are made differently, and stored ones are made again
_FAULTS = (OSError, SafetensorError, ValueError, KeyError, TypeError)


class _ExampleHeader(BaseModel):
    form: Form
    box: Box
    description: str | None


class _Header(BaseModel):
    format: Literal[1] = 1
    name: str
    kind: Kind
    created: float
    examples: list[_ExampleHeader]
    key_recipe: int


class Store:
    """Its methods block."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._folder = account.concepts

    def concepts(self) -> Iterator[tuple[Concept, Tensor | None]]:
        """Each, with the mean of the space that its keys are in, or None if they are outdated."""
        for path in sorted(self._folder.glob("*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    header = _header(file)
                    # Copies, or each would keep its file mapped.
                    keys, mean = (file.get_tensor(name).clone() for name in ("keys", "mean"))
            except _FAULTS as error:
                logger.error("%s is damaged or from a later version, and unused: %s", path, error)
                continue
            about = tuple(example.description for example in header.examples)
            concept = Concept(header.name, header.kind, header.created, about, keys)
            yield concept, mean if header.key_recipe == KEY_RECIPE else None

    def examples(self, name: str) -> list[Example]:
        if not (path := self._path(name)).exists():
            return []
        try:
            with safe_open(path, "pt") as file:
                return [
                    Example(file.get_tensor(f"example.{n}").numpy().tobytes(), **dict(example))
                    for n, example in enumerate(_header(file).examples)
                ]
        except _FAULTS:
            raise StorageError(
                f"The file of {name!r} is damaged or from a later version. Restore it, or "
                "delete the concept."
            ) from None

    def write(self, concept: Concept, examples: Sequence[Example], mean: Tensor) -> None:
        assert concept.keys is not None
        header = _Header(
            name=concept.name,
            kind=concept.kind,
            created=concept.created,
            examples=[_ExampleHeader.model_validate(e, from_attributes=True) for e in examples],
            key_recipe=KEY_RECIPE,
        )
        tensors = {"keys": concept.keys, "mean": mean} | {
            f"example.{n}": torch.frombuffer(bytearray(example.content), dtype=torch.uint8)
            for n, example in enumerate(examples)
        }
        content = save(tensors, {"concept": header.model_dump_json()})
        self._account.write(self._path(concept.name), content)

    def delete(self, name: str) -> bool:
        """Whether there was a file."""
        return self._account.delete(self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{sha256(name.encode()).hexdigest()}.safetensors"


def _header(file: Any) -> _Header:
    return _Header.model_validate_json(file.metadata()["concept"])
