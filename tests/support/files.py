"""Video files as people really save them. Each shows the same 4 s, a new picture each second."""

import os
from fractions import Fraction
from io import BytesIO

import av
import numpy as np

from benchmarks.harness.pictures import picture

RATE = 10


class Pipe:
    """Cannot seek, so a muxer cannot go back to write a duration or an index."""

    def __init__(self, buffer):
        self.write = buffer.write


def encode(
    format="mp4",
    codec="libx264",
    *,
    ticks=range(4 * RATE),
    start=0,
    size=(112, 140),
    pix_fmt="yuv420p",
    stored=lambda pixels: pixels,
    setup=lambda stream: None,
    seekable=True,
    options=None,
    audio_seconds=0,
):
    """`ticks` are in tenths of a second, and `start` shifts their timestamps."""
    buffer = BytesIO()
    with av.open(buffer if seekable else Pipe(buffer), "w", format, options=options) as container:
        stream = container.add_stream(codec, RATE)
        stream.height, stream.width = stored(picture(0, *size)).shape[:2]
        stream.pix_fmt = pix_fmt
        stream.options = {"b": "2M"} if codec == "mpeg4" else {"crf": "18"}
        setup(stream)
        add_silence(container, audio_seconds)
        for tick in ticks:
            pixels = np.ascontiguousarray(stored(picture(max(0, tick) // RATE, *size)))
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = start + tick, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    # Run as root, SVT-AV1 leaves this thread at real-time priority. Later threads would
    # inherit that, and starve each other.
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return buffer.getvalue()


def add_silence(container, seconds):
    if seconds:
        stream = container.add_stream("aac", 8000, layout="mono")
        samples = np.zeros((1, 8000 * seconds), np.float32)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        frame.sample_rate, frame.pts = 8000, 0
        container.mux([*stream.encode(frame), *stream.encode()])


def audio_only():
    buffer = BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        add_silence(container, 1)
    return buffer.getvalue()


def turned(degrees, mirrored=False):
    return encode(
        stored=lambda pixels: np.rot90(pixels[:, ::-1] if mirrored else pixels, -degrees // 90),
        setup=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )


def index_first(tmp_path):
    """An MP4 made for streaming, which still opens when its end is missing."""
    path = tmp_path / "faststart.mp4"
    with (
        av.open(BytesIO(encode())) as source,
        av.open(path, "w", options={"movflags": "faststart"}) as target,
    ):
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return path.read_bytes()


def _wide_pixels(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


SAME_AS_CLEAN = {
    "clean": encode,
    "rotated 90": lambda: turned(90),
    "rotated 180": lambda: turned(180),
    "rotated 270": lambda: turned(270),
    "mirrored": lambda: turned(0, mirrored=True),
    "rotated and mirrored": lambda: turned(90, mirrored=True),
    "anamorphic": lambda: encode(stored=lambda pixels: pixels[:, ::2], setup=_wide_pixels),
    "variable rate": lambda: encode(ticks=[*range(12), 20, 30]),
    "hevc": lambda: encode(codec="libx265"),
    "hevc 10 bit": lambda: encode("mov", "libx265", pix_fmt="yuv420p10le"),
    "av1": lambda: encode(codec="libsvtav1"),
    "odd size": lambda: encode("webm", "libvpx-vp9", size=(111, 139)),
    "no duration": lambda: encode("webm", "libvpx-vp9", seekable=False),
    "fragmented": lambda: encode(seekable=False, options={"movflags": "frag_keyframe+empty_moov"}),
    "edit list": lambda: encode(ticks=range(-7, 4 * RATE)),
    "starts at an hour": lambda: encode("mpegts", start=36_014),
    "camera reboot": lambda: (
        encode("mpegts", ticks=range(20))
        + encode("mpegts", ticks=range(20, 40), start=-20, size=(56, 84))
    ),
    "longer sound track": lambda: encode("matroska", audio_seconds=9),
    "avi": lambda: encode("avi", "mpeg4"),
    "flv": lambda: encode("flv"),
    "no container": lambda: encode("h264"),
}
