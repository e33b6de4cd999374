"""A real MediaMTX on loopback, and cameras that publish to it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import av

from benchmarks.harness.server import free_port
from benchmarks.harness.video import Pixels

USER, PASSWORD = "viewer", "s3cret-pw"
MEDIAMTX = shutil.which("mediamtx", path=f"{sys.prefix}/mediamtx/bin:{os.environ['PATH']}")


@dataclass(frozen=True)
class MediaServer:
    rtsp_port: int = field(default_factory=free_port)
    hls_port: int = field(default_factory=free_port)
    hls_variant: str = "fmp4"

    @property
    def rtsp_url(self) -> str:
        return f"rtsp://{USER}:{PASSWORD}@127.0.0.1:{self.rtsp_port}/door"

    @property
    def hls_url(self) -> str:
        return f"http://{USER}:{PASSWORD}@127.0.0.1:{self.hls_port}/door/index.m3u8"

    @contextmanager
    def running(self, frames: Iterable[Pixels], fps: int = 10) -> Iterator[None]:
        """Shows `frames` in real time, and is killed at the end of the block."""
        if MEDIAMTX is None:
            raise RuntimeError("Install MediaMTX. `make test` does so where there is micromamba.")
        rights = [{"action": "publish"}, {"action": "read"}]
        config = dict.fromkeys(("rtmp", "webrtc", "srt", "api", "metrics", "playback"), False) | {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.rtsp_port}",
            "rtspTransports": ["tcp"],
            "hlsAddress": f"127.0.0.1:{self.hls_port}",
            "hlsVariant": self.hls_variant,
            "authInternalUsers": [{"user": USER, "pass": PASSWORD, "permissions": rights}],
            "paths": {"door": {}},
        }
        stop = Event()
        with TemporaryDirectory() as folder:
            (path := Path(folder) / "mediamtx.yml").write_text(json.dumps(config))
            process = subprocess.Popen([MEDIAMTX, path], cwd=folder)
            publisher = Thread(target=self._publish, args=(iter(frames), fps, stop))
            try:
                self._wait_until_up(process)
                publisher.start()
                yield
            finally:
                stop.set()
                process.kill()
                process.wait()
                if publisher.is_alive():
                    publisher.join()

    def _wait_until_up(self, process: subprocess.Popen[bytes]) -> None:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.rtsp_port)):
                return
            time.sleep(0.02)
        raise RuntimeError("MediaMTX did not start.")

    def _publish(self, frames: Iterator[Pixels], fps: int, stop: Event) -> None:
        encoding = {"preset": "ultrafast", "tune": "zerolatency", "g": str(fps), "crf": "18"}
        first, start = next(frames), time.monotonic()
        try:
            with av.open(self.rtsp_url, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
                stream = container.add_stream("libx264", fps, encoding)
                stream.height, stream.width = first.shape[:2]
                for number, pixels in enumerate(chain([first], frames)):
                    if stop.wait(max(0, start + number / fps - time.monotonic())):
                        return
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        except (av.FFmpegError, OSError):
            if not stop.is_set():
                raise
