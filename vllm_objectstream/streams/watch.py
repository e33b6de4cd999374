"""A standing yes/no question, put to the model only when the tokens show a change."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from uuid import uuid4

from vllm_objectstream.memory import Unit
from vllm_objectstream.memory.novelty import contrast


@dataclass
class _Sight:
    shown: tuple[Unit, ...] = ()
    checked: tuple[Unit, ...] = ()  # what the model was last shown
    reply: bool = False
    unsettled: bool = False

    def change(self) -> float | None:
        """Since the last check, so that a slow one adds up. None if the pictures are the same."""
        if not self.checked:
            return inf
        pairs = zip(self.checked[::-1], self.shown[::-1], strict=False)
        return max((contrast(a, b) for a, b in pairs if a.features is not b.features), default=None)


@dataclass(eq=False)
class Watch:
    """Its fields are stored."""

    question: str
    debounce_seconds: float
    min_change: float
    units: int  # that the model is shown
    id: str = field(default_factory=lambda: f"watch-{uuid4().hex[:12]}")
    answer: bool | None = None
    since: float | None = None  # seconds
    checks: int = 0
    skipped: int = 0  # units
    seconds: float | None = None  # how far into the stream it has got

    def __post_init__(self) -> None:
        self.error: str | None = None
        self._doubted_from: float | None = None  # when the reply began to differ from `answer`
        self._sight = _Sight()

    def rest(self) -> None:
        """Let go of all tokens."""
        self._sight = _Sight()

    async def see(
        self, unit: Unit, ask: Callable[[Sequence[Unit]], Awaitable[bool]]
    ) -> tuple[bool, float] | None:
        """A new answer and when it began, if one has now held for long enough."""
        sight, moment = self._sight, unit.moment
        if sight.shown:
            self.skipped += moment.index - sight.shown[-1].moment.index - 1
        sight.shown = (*sight.shown, unit)[-self.units :]
        change = await asyncio.to_thread(sight.change)
        # A frame in which something is just leaving is hard to judge, so the next is checked too.
        if change is not None and (change >= self.min_change or sight.unsettled):
            sight.reply = await ask(sight.shown)
            sight.checked, sight.unsettled = sight.shown, self.min_change <= change < inf
            self.checks += 1
        if sight.reply == self.answer:
            self._doubted_from = None
            return None
        since = self._doubted_from = (
            moment.start if self._doubted_from is None else self._doubted_from
        )
        # A camera at 1 fps jitters, and should not then need a third frame for one second.
        held = moment.start - since >= 0.9 * self.debounce_seconds
        return (sight.reply, since) if held or self.answer is None else None

    def settle(self, answer: bool, since: float) -> None:
        self.answer, self.since, self._doubted_from = answer, since, None
