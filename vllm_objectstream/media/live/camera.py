"""A source URL to frames, for as long as one connection lasts."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from ssl import SSLCertVerificationError

import av
import requests
import urllib3

from vllm_objectstream.errors import BadMediaError, ObjectStreamError
from vllm_objectstream.media.container import SAFE_OPTIONS
from vllm_objectstream.media.frames import Frame
from vllm_objectstream.media.live.hls import Playlist
from vllm_objectstream.media.live.hosts import Hosts
from vllm_objectstream.media.live.rtsp import open_rtsp
from vllm_objectstream.media.live.sampler import Sampler
from vllm_objectstream.media.live.web import Browser, Pipe, chunks

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 15
_MJPEG = SAFE_OPTIONS | {"format_whitelist": "mpjpeg", "probesize": "32", "fpsprobesize": "0"}
_HLS = SAFE_OPTIONS | {"format_whitelist": "mpegts,mov", "analyzeduration": "500000"}


class Camera:
    def __init__(
        self, url: str, sampler: Sampler, resume: tuple[float, float] | None = None
    ) -> None:
        """`resume` has the time of the last frame that an earlier run took, and the time now."""
        self.sampler, self.stop = sampler, sampler.stop
        self._seen, self._start = resume or (-inf, 0.0)
        self.waits = False  # whether the source holds its frames until we ask for them
        self._hosts = Hosts(sampler.settings.allowed_sources)
        self._url = self._hosts.check(url)
        self._playlist = Playlist(self.stop, self.sampler.skip)

    @property
    def finished(self) -> bool:
        return self._playlist.ended

    def follow(self) -> Iterator[Frame | BadMediaError]:
        """Frames, and why each connection was lost. Blocks until `stop` or a playlist's end."""
        pause = FIRST_RETRY_SECONDS
        while not self.stop.is_set():
            fault, fruitful = None, False
            try:
                for frame in self._connect():
                    pause, fruitful = FIRST_RETRY_SECONDS, True
                    if not self._playlist.is_recording:
                        yield replace(frame, time=self._start + frame.time)
                    elif frame.time > self._seen:  # a recording is read again from its start
                        yield frame
            except (ObjectStreamError, av.FFmpegError, OSError, urllib3.exceptions.HTTPError) as e:
                fault = _explain(e)
            if self.stop.is_set() or (self._playlist.ended and not fault):
                return
            if fault or not (self.waits and fruitful):  # a playlist's break is no fault
                yield BadMediaError(fault or "The camera closed the connection.")
                if self._playlist.ended:
                    return
                self.stop.wait(pause)
                pause = min(2 * pause, LAST_RETRY_SECONDS)

    def _connect(self) -> Iterator[Frame]:
        if str(self._url.scheme).startswith("rtsp"):
            with open_rtsp(self._url, self._hosts) as container:
                yield from self.sampler.frames(container, real_time=True)
            return
        with Browser(self._url, self._hosts) as browser, browser.open(self._url.url) as reply:
            self.waits = "multipart" not in reply.headers.get("content-type", "").lower()
            pipe = Pipe(self._playlist.follow(browser, reply) if self.waits else chunks(reply))
            format, options = (None, _HLS) if self.waits else ("mpjpeg", _MJPEG)
            try:
                with av.open(pipe, "r", format, container_options=options) as container:
                    yield from self.sampler.frames(container, real_time=not self.waits)
            except av.FFmpegError as error:
                pipe.fault = pipe.fault or error
            if pipe.fault:
                raise pipe.fault


def _explain(error: Exception) -> str:
    """The errors' own texts quote the URL, password and all."""
    if isinstance(error, ObjectStreamError):
        return str(error)
    if isinstance(error, SSLCertVerificationError | requests.exceptions.SSLError):
        return "The camera's TLS certificate is not trusted."
    return f"The camera cannot be read: {getattr(error, 'strerror', None) or type(error).__name__}."
