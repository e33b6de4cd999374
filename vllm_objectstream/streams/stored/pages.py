"""A stream's watches and their events, in pages, so that one event rewrites little."""

from typing import Any

from pydantic import BaseModel

from vllm_objectstream.streams.events import EVENTS_HELD, Change
from vllm_objectstream.streams.stored.folder import FORMAT, Folder

SUFFIX = ".watches.json"
PAGE_EVENTS = 100


class _Version(BaseModel):
    format: int = FORMAT


class Page(_Version):
    series: str
    watches: list[dict[str, Any]]  # as they stood when the page was last written
    events: list[Change]


def write_page(folder: Folder, page: Page, count: int) -> None:
    """`page` has the newest events, of `count` in all, and at least `PAGE_EVENTS` if it can."""
    number = max(0, count - 1) // PAGE_EVENTS
    own = page.events[len(page.events) - (count - number * PAGE_EVENTS) :]
    folder.write(number, SUFFIX, page.model_copy(update={"events": own}).model_dump_json().encode())
    if len(own) == 1:
        folder.forget_before(number - EVENTS_HELD // PAGE_EVENTS, SUFFIX)


def read_pages(folder: Folder) -> Page | None:
    """The newest page, with the events of all."""
    numbers, page, events = folder.numbers(SUFFIX), None, []
    for number in range(numbers[0], numbers[-1] + 1) if numbers else ():
        with folder.reading(number, SUFFIX) as path:
            folder.check_format(_Version.model_validate_json(content := path.read_bytes()).format)
            events += (page := Page.model_validate_json(content)).events
    return page and page.model_copy(update={"events": events})
