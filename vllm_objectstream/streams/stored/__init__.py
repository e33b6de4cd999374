"""Streams on disk. `docs/operations.md` gives the format."""
