"""RTSP over TCP. FFmpeg would follow a redirect to any host, so it talks through a relay."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from selectors import EVENT_READ, DefaultSelector
from threading import Thread

import av
from av.container import InputContainer
from urllib3.util import Url

from vllm_objectstream.errors import BadMediaError
from vllm_objectstream.media.live.hosts import MOST_REDIRECTS, SILENCE_SECONDS, Hosts

_OPTIONS = {
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    "protocol_whitelist": "tcp",
    "analyzeduration": "500000",
    "timeout": str(SILENCE_SECONDS * 10**6),
}
# FFmpeg drops a carriage return wherever it is in a header.
_LOCATION = re.compile(rb"\r*".join(bytes([c]) for c in b"location") + rb"\r*:", re.IGNORECASE)
_REDIRECT = re.compile(rb"RTSP/1\.0 3\d\d.*?\nlocation: *(\S+)", re.IGNORECASE | re.DOTALL)
_LOWER = bytes(range(256)).lower()
GREETING_BYTES = 1 << 14


@contextmanager
def open_rtsp(url: Url, hosts: Hosts) -> Iterator[InputContainer]:
    for _ in range(1 + MOST_REDIRECTS):
        with ExitStack() as stack:
            relay = _Relay(url, stack)
            local = url._replace(scheme="rtsp", host="127.0.0.1", port=relay.port).url
            try:
                container = av.open(local, "r", "rtsp", container_options=_OPTIONS)
            except av.FFmpegError:
                if not (redirect := _REDIRECT.search(relay.greeting)):
                    raise
            else:
                yield stack.enter_context(container)
                return
        target = hosts.check(redirect[1].decode(errors="replace"))
        if not str(target.scheme).startswith("rtsp"):
            raise BadMediaError("The camera redirects to another protocol.")
        url = target._replace(auth=target.auth or url.auth) if target.host == url.host else target
    raise BadMediaError(f"The camera redirects more than {MOST_REDIRECTS} times.")


class _Relay:
    """Joins one connection on loopback to the camera, and spoils each Location header."""

    def __init__(self, url: Url, stack: ExitStack) -> None:
        host = str(url.host).strip("[]")
        camera = stack.enter_context(socket.create_connection((host, url.port), SILENCE_SECONDS))
        if url.scheme == "rtsps":
            context = ssl.create_default_context()
            camera = stack.enter_context(context.wrap_socket(camera, server_hostname=host))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(SILENCE_SECONDS)
        self.port: int = listener.getsockname()[1]
        self.greeting = b""  # the first of what the camera said
        Thread(target=self._run, args=(listener, camera), daemon=True).start()

    def _run(self, listener: socket.socket, camera: socket.socket) -> None:
        tail = b""  # a header may be split between reads
        with (
            suppress(OSError, ValueError),
            listener.accept()[0] as player,
            DefaultSelector() as both,
        ):
            listener.close()
            both.register(player, EVENT_READ)
            both.register(camera, EVENT_READ)
            while ready := both.select(SILENCE_SECONDS):
                source = camera if ready[0][0].fileobj is camera else player
                if not (data := source.recv(1 << 16)):
                    return
                if source is player:
                    camera.sendall(data)
                    continue
                self.greeting += data[: GREETING_BYTES - len(self.greeting)]
                # All the video passes here, and this is several times faster than the pattern.
                plain = tail + data.translate(_LOWER, b"\r")
                if b"location:" in plain:
                    data = _LOCATION.sub(lambda hit: hit[0][:-1] + b"-", tail + data)[len(tail) :]
                player.sendall(data)
                tail = plain[-len(b"location") :]
