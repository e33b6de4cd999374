"""How many tokens each part of the memory may hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import Self

from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.memory.tokens import Moment
from vllm_objectstream.memory_settings import MemorySettings

# The paper's offline setting, and the share of a video's tokens that it kept.
OFFLINE_OBJECTS, OFFLINE_OBJECT_TOKENS = 512, 80
OFFLINE_RECENT_FRAMES, OFFLINE_FRAMES = 80, 1024
OFFLINE_SHARE = 0.175

# History may be spread over as many units as it has tokens. Room is set aside for one
# caption per this many tokens; past that, neighbours in time share a caption.
TOKENS_PER_CAPTION = 32


@dataclass(frozen=True)
class UnitShape:
    """What a backbone makes of frames."""

    frames: int  # in one unit
    tokens: int  # in one unit, at most
    caption: int  # tokens of timestamp and marker text around each unit shown, at most
    stress: int = 0  # tokens that it takes to set a stream's present off from its gallery


@dataclass(frozen=True)
class Budget:
    objects: int
    object_tokens: int
    events: int
    event_tokens: int
    recent_units: int
    slack_units: int  # how far the default policy lets the recent window outgrow that
    caption: int
    limit: int  # on everything, captions included
    stress: int = 0  # out of the gallery's room

    @classmethod
    def online(cls, settings: MemorySettings, shape: UnitShape, room: int) -> Self:
        """A stream's budget. Where `room` is short, the recent window gives way."""
        grows = settings.recent_window and settings.policy != "paper"
        budget = cls(
            objects=settings.max_objects,
            object_tokens=settings.object_tokens * settings.object_memory,
            events=settings.max_events * settings.temporal_residuals,
            event_tokens=settings.event_tokens,
            recent_units=ceil(settings.recent_frames / shape.frames) * settings.recent_window,
            slack_units=ceil(settings.slack_frames / shape.frames) * grows,
            caption=shape.caption,
            limit=room,
            stress=shape.stress * settings.recent_window,
        )
        least = budget.history_room + shape.tokens + shape.caption
        if least > room:
            raise ObjectStreamError(
                f"The memory needs at least {least} tokens for a video, and the context has "
                f"room for {room}. Raise --max-model-len, ask about fewer videos at once, or "
                "lower max_pixels, max_objects or object_tokens."
            )
        return budget

    @classmethod
    def offline(cls, settings: MemorySettings, shape: UnitShape, room: int, frames: int) -> Self:
        """A file's budget: the paper's share of its tokens, between the online one and `room`."""
        online = replace(cls.online(settings, shape, room), slack_units=0, stress=0)
        unit = shape.tokens + shape.caption
        share = min(room, int(OFFLINE_SHARE * ceil(frames / shape.frames) * unit))
        online = replace(online, limit=online.total(shape.tokens))
        spare = share - online.limit
        if spare <= 0:
            return online
        # The window has the same part of the budget as in the paper.
        part = OFFLINE_RECENT_FRAMES / OFFLINE_FRAMES / OFFLINE_SHARE
        recent = min(int(part * share / unit), OFFLINE_RECENT_FRAMES // shape.frames)
        more = max(0, min(recent - online.recent_units, spare // unit)) * settings.recent_window
        budget = replace(online, recent_units=online.recent_units + more, limit=share)

        # Objects and their tokens grow together, from 64 x 8 online to 512 x 80.
        extra = (spare - more * unit) * TOKENS_PER_CAPTION // (TOKENS_PER_CAPTION + shape.caption)
        held = online.objects * online.object_tokens
        tokens = min(held + extra, OFFLINE_OBJECTS * OFFLINE_OBJECT_TOKENS)
        if not settings.object_memory or tokens <= held:
            return budget
        objects = int(sqrt(tokens * OFFLINE_OBJECTS / OFFLINE_OBJECT_TOKENS))
        objects = max(online.objects, min(objects, tokens // online.object_tokens))
        return replace(budget, objects=objects, object_tokens=tokens // objects)

    @property
    def history_tokens(self) -> int:
        return self.objects * self.object_tokens + self.events * self.event_tokens

    @property
    def history_room(self) -> int:
        """History's tokens and captions."""
        return self.history_tokens + ceil(self.history_tokens / TOKENS_PER_CAPTION) * self.caption

    def total(self, unit_tokens: int) -> int:
        units = self.recent_units + self.slack_units
        return min(self.limit, self.history_room + units * (unit_tokens + self.caption))

    def cost(self, whole: Sequence[Moment]) -> int:
        return sum(moment.size + self.caption for moment in whole)

    def holds_all(self, whole: Sequence[Moment]) -> bool:
        """Do these units fit the entire budget, history's part included?"""
        return self.cost(whole) <= self.total(max(moment.size for moment in whole))

    def holds_recent(self, whole: Sequence[Moment], slack: int = 0) -> bool:
        """Do these units fit beside a full history?"""
        return (
            len(whole) <= self.recent_units + slack
            and self.history_room + self.cost(whole) <= self.limit
        )
