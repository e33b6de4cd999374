"""Packets to upright RGB frames, for files and cameras alike."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from vllm_objectstream.media.container import shown_width
from vllm_objectstream.media.frames import Frame, check_size, reduction
from vllm_objectstream.settings import Settings


class Decoder:
    def __init__(
        self, video: av.VideoStream, settings: Settings, max_pixels: float, threads: str
    ) -> None:
        self._video, self._settings, self._max_pixels = video, settings, max_pixels
        self._reformatter = VideoReformatter()
        self.codec = video.codec_context
        self.codec.thread_type = threads
        self.codec.options = {"max_pixels": str(2 * settings.max_source_pixels)}

    def decode(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
        """Cameras lose packets. That is an error only if a whole step is left with no frame."""
        try:
            return self.codec.decode(packet)
        except av.InvalidDataError:
            return []

    def to_frame(self, frame: av.VideoFrame, time: float) -> Frame:
        height, width = frame.height, shown_width(self._video, frame.width)
        check_size(height, width, self._settings)
        factor = reduction(height, width, self._max_pixels)
        rgb = self._reformatter.reformat(
            frame,
            width // factor,
            height // factor,
            "rgb24",
            interpolation="AREA" if factor > 1 else None,
        )
        return Frame(time, _upright(np.asarray(rgb.to_ndarray(), np.uint8), frame))


def _upright(pixels: NDArray[np.uint8], frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Apply the display matrix, which holds a phone's rotation and a selfie's mirroring."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
