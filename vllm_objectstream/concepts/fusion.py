"""From matches to a few lines of text, in place of the two trained Q-Formers of section 3.3."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import chain, groupby

from vllm_objectstream.concepts.catalog import Catalog, Concept
from vllm_objectstream.concepts.regions import Region
from vllm_objectstream.memory import Moment
from vllm_objectstream.memory.tokens import Box, clock

TOO_CLOSE = 0.02  # two names that score within this for one place are both in doubt
BLINK_UNITS = 1  # an absence this short does not end a match
NAMES_HELD, MATCHES_HELD = 256, 8  # for each video, and for each name
MATCHES_TOLD = 3
HEADING = "\nNames of things in this video, and when each is seen:\n"


@dataclass(frozen=True)
class Match:
    concept: Concept
    first: Moment
    last: Moment
    score: float  # the best
    box: Box  # where it was last seen
    description: str | None


Matches = Mapping[str, tuple[Match, ...]]
"""By name, and then in order of time."""


@dataclass(frozen=True)
class Sighted:
    """A match as its stream stores it: with no word of the concept, which may be deleted."""

    created: float  # the concept's
    first: Moment
    last: Moment
    score: float
    box: Box
    example: int | None  # whose description it has


def to_sighted(matches: Matches) -> tuple[Sighted, ...]:
    def store(m: Match) -> Sighted:
        example = m.concept.descriptions.index(m.description) if m.description else None
        return Sighted(m.concept.created, m.first, m.last, m.score, m.box, example)

    return tuple(map(store, chain(*matches.values())))


def from_sighted(stored: Iterable[Sighted], catalog: Catalog) -> Matches:
    concepts = {concept.created: concept for concept in catalog.concepts.values()}
    matches: dict[str, tuple[Match, ...]] = {}
    for s in stored:
        if concept := concepts.get(s.created):
            about = dict(enumerate(concept.descriptions)).get(
                -1 if s.example is None else s.example
            )
            match = Match(concept, s.first, s.last, s.score, s.box, about)
            matches[concept.name] = (*matches.get(concept.name, ()), match)
    return matches


def resolve(claims: Sequence[tuple[Match, Region]]) -> list[Match]:
    """Keep the matches that are clearly the best for their place."""
    return [
        match
        for match, region in claims
        if not any(
            rival.concept is not match.concept
            and rival.score > match.score - TOO_CLOSE
            and region.overlaps(place)
            for rival, place in claims
        )
    ]


def merge(held: Matches, found: Iterable[Match]) -> Matches:
    """Join matches that touch. A name keeps its first and its latest."""
    merged = dict(held)
    for name, new in groupby(found, lambda match: match.concept.name):
        joined: list[Match] = []
        for match in sorted((*merged.get(name, ()), *new), key=lambda match: match.first.index):
            if joined and match.first.index <= joined[-1].last.index + 1 + BLINK_UNITS:
                earlier = joined.pop()
                later = max(match, earlier, key=lambda match: match.last.index)
                match = replace(later, first=earlier.first, score=max(match.score, earlier.score))
            joined.append(match)
        merged[name] = (joined[0], *joined[1:][1 - MATCHES_HELD :])
    return dict(nlargest(NAMES_HELD, merged.items(), key=lambda item: item[1][-1].last.index))


def lines(matches: Matches, origin: float, since: float, newest: Moment) -> Iterator[str]:
    """A line for each name seen from `since` seconds to `newest`, the latest name first."""
    for name, all in matches.items():
        seen = [m for m in all if m.last.end >= since and m.first.start <= newest.end]
        if seen:
            told = [seen[0], *seen[1:][1 - MATCHES_TOLD :]]
            about = f" ({seen[-1].description})" if seen[-1].description else ""
            times = "; ".join(_when_and_where(match, origin, newest) for match in told)
            yield f"{name}{about}: the {seen[-1].concept.kind} {times}.\n"


def _when_and_where(match: Match, origin: float, newest: Moment) -> str:
    left, top, right, bottom = match.box
    down = ("top ", "", "bottom ")[int((top + bottom) * 1.5)]
    across = ("left", "middle", "right")[int((left + right) * 1.5)]
    end = "now" if match.last.index >= newest.index else clock(match.last.end - origin)
    return f"at the {down}{across} from {clock(match.first.start - origin)} to {end}"
