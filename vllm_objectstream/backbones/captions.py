"""For models that are told the time in words: which views get a caption of their own."""

from collections.abc import Sequence
from itertools import pairwise

from vllm_objectstream.memory import Retained, View

A_WEEK = 7 * 24 * 3600  # room is left for a caption as long as this time's


def captioned_history(retained: Retained, caption_tokens: int) -> list[Sequence[View]]:
    """History in order, in as many groups as there is room to caption.

    The largest views get to open a group, and so to have their own time shown; then come
    those after the longest gaps.
    """
    views = retained.history
    spare = retained.history_room - sum(len(view.cells) for view in views)
    gaps = [later.moment.start - view.moment.start for view, later in pairwise(views)]

    def claim(i: int) -> tuple[int, int, int]:
        # Among equals, multiples of a higher power of two go first, which spreads the cuts.
        return len(views[i].cells) // 8, round(gaps[i - 1]), i & -i

    order = sorted(range(1, len(views)), key=claim, reverse=True)
    cuts = [0, *sorted(order[: max(0, spare // caption_tokens - 1)]), len(views)]
    return [views[start:end] for start, end in pairwise(cuts) if start < end]
