"""Which cameras may be reached, and how they are spoken of."""

from collections.abc import Sequence
from dataclasses import dataclass

from urllib3.util import Url, parse_url

from vllm_objectstream.errors import BadMediaError

PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
SILENCE_SECONDS = 10  # after this, a connection counts as lost
MOST_REDIRECTS = 5


def parse(url: str) -> Url:
    """With its port filled in. No error quotes the URL, which may hold a password."""
    try:
        parsed = parse_url(url)
    except ValueError:
        parsed = Url()
    # An @ after the host is most likely the rest of a password, and so the host is its start.
    if parsed.scheme not in PORTS or not parsed.host or "@" in (parsed.fragment or ""):
        raise BadMediaError(
            "A source is an rtsp, rtsps, http or https URL. In a password, write / ? # and % as "
            "%2F %3F %23 and %25."
        )
    return parsed._replace(host=parsed.host.lower(), port=parsed.port or PORTS[parsed.scheme])


def origin(url: Url) -> str:
    """All that is ever shown of a source. Cameras take passwords in the path and query too."""
    return f"{url.scheme}://{url.host}:{url.port}"


@dataclass(frozen=True)
class Hosts:
    allowed: Sequence[str]  # each `host` or `host:port`

    def check(self, url: str) -> Url:
        parsed = parse(url)
        if not {parsed.host, parsed.netloc} & {entry.lower() for entry in self.allowed}:
            # What looks like the host may be a piece of a password that was not escaped.
            host = "The host" if "@" in parsed.request_uri else parsed.netloc
            raise BadMediaError(f"{host} is not in the server's allowed_sources.")
        return parsed
