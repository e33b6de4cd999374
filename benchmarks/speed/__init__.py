"""The plugin beside every way to use stock vLLM. `docs/performance.md` has the method."""
