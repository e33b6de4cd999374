"""Policy `objectstream`: all that `paper` keeps, arranged so that the prefix cache can hit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from vllm_objectstream.memory.paper import PaperMemory
from vllm_objectstream.memory.policy import Memory
from vllm_objectstream.memory.residuals import Event
from vllm_objectstream.memory.retention import Pool
from vllm_objectstream.memory.tokens import Moment, Unit, View
from vllm_objectstream.memory.tracking import Track


@dataclass(frozen=True)
class DefaultMemory(Memory):
    """Video that fits the budget is kept whole. After that, `recent` grows by appending.

    A window that slid would change the start of the prompt with every unit. Here history
    stays as it is until `recent` has used up its slack; then both are taken afresh from
    the paper's memory, which has followed every unit.
    """

    live: PaperMemory | None = None
    folded: PaperMemory | None = None  # `live` as of the last fold

    @property
    def _paper(self) -> PaperMemory:
        return self.live or PaperMemory(self.settings, replace(self.budget, slack_units=0))

    @property
    def history(self) -> tuple[View, ...]:
        return self.folded.history if self.folded else ()

    @property
    def objects(self) -> Mapping[Track, Pool]:
        return self._paper.objects

    @property
    def events(self) -> tuple[Event, ...]:
        return self._paper.events

    def make_room(self, coming: Moment) -> Self:
        return Memory.make_room(replace(self, live=self._paper.make_room(coming)), coming)

    def _fits(self, coming: tuple[Moment, ...]) -> bool:
        if self.folded is None:
            return self.budget.holds_all(self._moments(coming))
        return super()._fits(coming)

    def _append(self, unit: Unit) -> Self:
        return replace(super()._append(unit), live=self._paper.add(unit))

    def _retire(self) -> Self:
        return replace(self, folded=self._paper, recent=self._paper.recent)
