"""HTTP requests to a camera, and their bytes as a file."""

from collections.abc import Iterator
from io import RawIOBase
from typing import Any
from urllib.parse import unquote, urljoin

import requests
from requests.auth import HTTPBasicAuth, HTTPDigestAuth
from urllib3.util import Url

from vllm_objectstream.errors import BadMediaError
from vllm_objectstream.media.live.hosts import MOST_REDIRECTS, SILENCE_SECONDS, Hosts, origin


class Browser(requests.Session):
    """Checks the host of every request, and gives the source's password to the source alone."""

    def __init__(self, source: Url, hosts: Hosts) -> None:
        super().__init__()
        self.trust_env = False  # no proxy, and none of the operator's passwords from .netrc
        self._source, self._hosts = source, hosts
        self._auth: HTTPBasicAuth | HTTPDigestAuth | None = None

    def open(self, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        for _ in range(1 + MOST_REDIRECTS):
            target = self._hosts.check(url)
            url, own = target._replace(auth=None).url, origin(target) == origin(self._source)
            reply = self.get(
                url,
                headers=headers,
                auth=self._auth if own else None,
                stream=True,
                allow_redirects=False,
                timeout=SILENCE_SECONDS,
            )
            if reply.status_code < 300:
                return reply
            reply.close()
            if reply.is_redirect:
                url = urljoin(url, reply.headers["location"])
            elif reply.status_code == 401 and own and self._source.auth and not self._auth:
                digest = "digest" in reply.headers.get("www-authenticate", "").lower()
                user, _, password = map(unquote, self._source.auth.partition(":"))
                self._auth = (HTTPDigestAuth if digest else HTTPBasicAuth)(user, password)
            else:
                raise BadMediaError(f"The camera gave HTTP {reply.status_code}.")
        raise BadMediaError(f"The camera redirects more than {MOST_REDIRECTS} times.")

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Otherwise requests reads the whole body of a redirect, though it does not follow it."""


def chunks(reply: requests.Response) -> Iterator[bytes]:
    """The body, each piece as soon as it comes."""
    with reply:
        yield from iter(lambda: reply.raw.read1(1 << 16, decode_content=True), b"")


class Pipe(RawIOBase):
    """FFmpeg cannot pass an exception on, so one ends the file and is kept as `fault`."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.fault: Exception | None = None
        self._pieces, self._rest = pieces, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or next(self._pieces, b"")
        except Exception as error:
            self.fault = error
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
