"""Times and samples the frames of a live source, across its connections."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from math import inf
from threading import Event
from time import monotonic
from typing import Any

import av
from av.container import InputContainer

from vllm_objectstream.errors import BadMediaError
from vllm_objectstream.media.decoding import Decoder
from vllm_objectstream.media.frames import Frame, is_sampled, tick
from vllm_objectstream.settings import Settings

LEAP_SECONDS = 10  # a camera's clock that gains this much on ours at once has been set
BEHIND_SECONDS = 3  # past this, decoding skips to a key frame that is not
WAITED_SECONDS = 0.005  # a read that takes this long found nothing queued
_AT_ONCE = nullcontext()


class Sampler:
    """Time starts at 0. It follows the camera's clock where that is sane, and else ours."""

    def __init__(
        self,
        fps: float,
        settings: Settings,
        stop: Event,
        max_pixels: float = inf,
        turn: AbstractContextManager[Any] = _AT_ONCE,
    ) -> None:
        """`turn` is held while a packet is decoded."""
        self._turn = turn
        self.skipped = 0  # steps of 1 / fps that were passed over to catch up
        self._fps, self.settings, self.stop, self._max_pixels = fps, settings, stop, max_pixels
        self._time = 0.0  # of the last frame, sampled or not
        self._stamp: float | None = None  # the camera's time for it
        self._pace = self._missed = 0.0  # the least that has passed since, if that clock fails
        self._arrival: float | None = None
        self._newest: float | None = None  # the time of the last frame sampled

    def frames(self, container: InputContainer, *, real_time: bool) -> Iterator[Frame]:
        """`real_time` says that the source will not wait for us."""
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise BadMediaError("The source has no video in a known codec.")
        video, self._stamp = container.streams.video[0], None
        # Frame threads would hold frames back.
        decoder = Decoder(video, self.settings, self._max_pixels, "SLICE")
        stamped = container.format.name != "mpjpeg"
        packets = container.demux(video)
        for packet in self._keeping_up(packets) if real_time and stamped else packets:
            if self.stop.is_set():
                return
            if not stamped and not (packet.size and self._is_due(None)):
                continue  # each JPEG stands alone, so only those that are sampled are decoded
            with self._turn:
                due = (f for f in decoder.decode(packet) if not stamped or self._is_due(f.time))
                sampled = [decoder.to_frame(frame, self._time) for frame in due]
            yield from sampled

    def skip(self, seconds: float) -> None:
        """The source has jumped this far ahead, to catch up."""
        self._missed += seconds
        self.skipped += round(seconds * self._fps)

    def _is_due(self, stamp: float | None) -> bool:
        now, before = monotonic(), self._time
        elapsed = 0.0 if self._arrival is None else now - self._arrival
        step, self._missed = max(elapsed, self._pace + self._missed), 0.0
        if stamp is not None and self._stamp is not None:
            ticked = stamp - self._stamp
            if 0 <= ticked <= elapsed + LEAP_SECONDS:
                step, self._pace = ticked, min(ticked, 1 / self._fps)
        self._time, self._stamp, self._arrival = before + step, stamp, now
        if not is_sampled(self._time, before, self._newest, self._fps):
            return False
        self._newest = self._time
        return True

    def _keeping_up(self, packets: Iterator[av.Packet[Any]]) -> Iterator[av.Packet[Any]]:
        least, asked, skipped_from = inf, monotonic(), None
        for packet in packets:
            now = monotonic()
            if packet.dts is not None:
                stamp = float(packet.dts * packet.time_base)
                least = now - stamp if now - asked > WAITED_SECONDS else min(least, now - stamp)
                if now - stamp - least > BEHIND_SECONDS:
                    skipped_from = stamp if skipped_from is None else skipped_from
                elif skipped_from is not None and packet.is_keyframe:
                    self.skipped += max(0, tick(stamp, self._fps) - tick(skipped_from, self._fps))
                    skipped_from = None
            if skipped_from is None or self.stop.is_set():
                yield packet
            asked = monotonic()
