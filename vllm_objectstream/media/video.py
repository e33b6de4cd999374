"""Decodes the sampled frames of a video file."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import inf, isnan
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from blake3 import blake3
from numpy.typing import NDArray

from vllm_objectstream.errors import BadMediaError
from vllm_objectstream.media.container import Packets, open_video, scan, shown_width
from vllm_objectstream.media.frames import Clip, Extent, Frame, check_size, tick
from vllm_objectstream.memory_settings import MAX_FPS
from vllm_objectstream.settings import Sampling, Settings


class VideoFile(Clip):
    def __init__(
        self, file: BinaryIO, sampling: Sampling, default_fps: float, settings: Settings
    ) -> None:
        super().__init__(sampling, default_fps, settings)
        self._file = file

    def digest(self) -> bytes:
        self._file.seek(0)
        hasher = blake3()
        while chunk := self._file.read(1 << 20):
            hasher.update(chunk)
        return hasher.digest()

    def frames(self) -> Iterator[Frame]:
        reformatter, last, missing = VideoReformatter(), -inf, self.extent.frames
        with open_video(self._file) as (container, video):
            for frame in self._decode(container.demux(video), video.codec_context):
                time = float(self._packets.times[frame.pts])
                if not isnan(time) and (step := tick(time, self._rate)) > last:
                    last, missing = step, missing - 1
                    yield to_frame(frame, time, video, reformatter, self.settings)
        if missing > 0:
            raise BadMediaError(
                f"The video is damaged: {missing} of the {self.extent.frames} frames to sample "
                "cannot be decoded."
            )

    def _decode(
        self, packets: Iterator[av.Packet[Any]], codec: av.VideoCodecContext
    ) -> Iterator[av.VideoFrame]:
        """Frames in display order, each with the number of its packet as its `pts`."""
        prepare_decoder(codec, self.settings, "AUTO")
        for number, packet in enumerate(packet for packet in packets if packet.size):
            packet.pts = number
            # In H.264 nothing depends on a non-reference frame. In HEVC something may.
            if codec.name == "h264":
                codec.skip_frame = "DEFAULT" if number in self._wanted else "NONREF"
            yield from decode_or_skip(codec, packet)
        yield from decode_or_skip(codec, None)

    @cached_property
    def _packets(self) -> Packets:
        return scan(self._file)

    @cached_property
    def _rate(self) -> float:
        if self.sampling.num_frames < 0:
            return self.fps
        spread = self.sampling.num_frames / max(self._packets.seconds, 1 / MAX_FPS)
        return min(spread, self.fps if self.sampling.fps > 0 else MAX_FPS)

    @cached_property
    def _wanted(self) -> set[int]:
        """The packet of the first frame in each step."""
        times, first = self._packets.times, dict[int, int]()
        for number in np.argsort(times)[: np.count_nonzero(~np.isnan(times))].tolist():
            first.setdefault(tick(times[number], self._rate), number)
        return set(first.values())

    def _measure(self) -> Extent:
        return Extent(len(self._wanted), self._packets.height, self._packets.width)


def prepare_decoder(codec: av.VideoCodecContext, settings: Settings, threads: str) -> None:
    codec.thread_type = threads
    codec.options = {"max_pixels": str(2 * settings.max_source_pixels)}


def to_frame(
    frame: av.VideoFrame,
    time: float,
    video: av.VideoStream,
    reformatter: VideoReformatter,
    settings: Settings,
) -> Frame:
    width = shown_width(video, frame.width)
    check_size(frame.height, width, settings)
    rgb = reformatter.reformat(frame, width=width, format="rgb24")
    return Frame(time, _upright(np.asarray(rgb.to_ndarray(), np.uint8), frame))


def decode_or_skip(
    codec: av.VideoCodecContext, packet: av.Packet[Any] | None
) -> list[av.VideoFrame]:
    """Cameras lose packets. That is an error only if a whole step is left with no frame."""
    try:
        return codec.decode(packet)
    except av.InvalidDataError:
        return []


def _upright(pixels: NDArray[np.uint8], frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Apply the display matrix, which holds a phone's rotation and a selfie's mirroring."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
