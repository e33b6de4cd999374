"""Bounds on work that is under way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from vllm_objectstream.errors import TooManyError


@dataclass
class Limit:
    most: int
    refusal: str
    held: int = 0

    @contextmanager
    def holding(self, amount: int = 1) -> Iterator[None]:
        """Refuses at once, and never waits."""
        if self.held + amount > self.most:
            raise TooManyError(self.refusal)
        self.held += amount
        try:
            yield
        finally:
            self.held -= amount
