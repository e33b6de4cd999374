"""Follows an HLS playlist, and gives its segments as one run of bytes."""

from collections.abc import Callable, Iterator
from threading import Event
from time import monotonic
from typing import Any

import m3u8
from requests import Response

from vllm_objectstream.errors import BadMediaError
from vllm_objectstream.media.live.hosts import SILENCE_SECONDS
from vllm_objectstream.media.live.web import Browser, chunks

MOST_PLAYLIST_BYTES = 16 << 20
MOST_BEHIND = 3  # segments; past this, a live playlist is joined again at its end
ENOUGH_PIXELS = 1280 * 720


class Playlist:
    """It keeps its place from one connection to the next, so that nothing is seen twice."""

    def __init__(self, stop: Event, skip: Callable[[float], None]) -> None:
        """`skip` is told the seconds that are passed over to catch up."""
        self.ended = False
        self.is_recording = False  # it had its end when we first read it
        self._stop, self._skip = stop, skip
        self._behind = 0.0
        self._next: int | None = None  # a media sequence number

    def follow(self, browser: Browser, reply: Response) -> Iterator[bytes]:
        """Ends where the segments stop fitting together, as well as at the playlist's end."""
        self._skip(self._behind)
        self._behind = 0.0
        url, playlist = reply.url, _parse(reply)
        if playlist.is_variant:
            url = min(playlist.playlists, key=_unfitness).absolute_uri
            playlist = _parse(browser.open(url))
        self.is_recording |= playlist.is_endlist and self._next is None
        started, heard = False, monotonic()
        while True:
            for number, segment in self._due(playlist):
                if started and (segment.discontinuity or number != self._next):
                    self._behind = max(0, number - (self._next or 0)) * segment.duration
                    return
                if segment.key and segment.key.method != "NONE":
                    raise BadMediaError("The playlist is encrypted.")
                if segment.init_section and not started:
                    yield from _fetch(browser, segment.init_section, 0)
                started, self._next = True, number + 1
                yield from _fetch(browser, segment, segment.start)
                heard = monotonic()
            self.ended = playlist.is_endlist
            seconds = playlist.target_duration or 1
            if self.ended or self._stop.wait(min(seconds / 2, 1)):
                return
            if monotonic() - heard > max(SILENCE_SECONDS, 3 * seconds):
                raise TimeoutError
            playlist = _parse(browser.open(url))

    def _due(self, playlist: Any) -> list[tuple[int, Any]]:
        first = playlist.media_sequence or 0
        end, due = first + len(playlist.segments), self._next
        if playlist.is_endlist:
            due = first if due is None else due
        elif due is None or not end - MOST_BEHIND <= due <= end:
            due = end - 1
        listed = enumerate(playlist.segments, first)
        return [(n, s) for n, s in listed if n >= due and not s.gap_tag]


def _parse(reply: Response) -> Any:
    text = bytearray()
    for chunk in chunks(reply):
        text += chunk
        if not b"#EXTM3U".startswith(text.removeprefix(b"\xef\xbb\xbf")[:7]):
            raise BadMediaError(
                "The URL gives neither an HLS playlist nor MJPEG. Send a file as a video_url."
            )
        if len(text) > MOST_PLAYLIST_BYTES:
            raise BadMediaError("The playlist is over 16 MiB.")
    try:
        playlist, offset = m3u8.loads(text.decode("utf-8-sig"), reply.url), 0
        # A low-latency playlist ends with the parts of a segment that has no URI yet.
        playlist.segments[:] = [segment for segment in playlist.segments if segment.uri]
        for segment in playlist.segments:  # a range with no start follows the one before
            length, _, start = (segment.byterange or "0").partition("@")
            segment.start = int(start or offset)
            offset = segment.start + int(length)
    except (ValueError, KeyError, TypeError, IndexError):
        raise BadMediaError("The playlist is damaged.") from None
    return playlist


def _unfitness(variant: Any) -> tuple[bool, int]:
    """The smallest picture that is large enough, or else the largest, goes first."""
    width, height = variant.stream_info.resolution or (0, 0)
    return width * height < ENOUGH_PIXELS, abs(width * height - ENOUGH_PIXELS)


def _fetch(browser: Browser, part: Any, start: int) -> Iterator[bytes]:
    headers = None
    if part.byterange:
        length, _, given = part.byterange.partition("@")
        start = int(given or start)
        headers = {"Range": f"bytes={start}-{start + int(length) - 1}"}
    return chunks(browser.open(part.absolute_uri, headers))
