"""Request bodies."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_FRAMES_PER_REQUEST = 4096
MAX_SECONDS = 1e11  # Unix time fits. Unix time in milliseconds, a likely slip, does not.


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class CreateStream(_Body):
    id: str | None = None
    config: dict[str, Any] | None = None


class FrameIn(_Body):
    url: str
    time: float | None = Field(None, ge=0, le=MAX_SECONDS, description="Seconds")


class PushFrames(_Body):
    frames: list[FrameIn] | None = Field(None, min_length=1, max_length=MAX_FRAMES_PER_REQUEST)
    video_url: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.frames is None) == (self.video_url is None):
            raise ValueError("give either frames or video_url")
        return self
