"""One stream's folder."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

from safetensors import SafetensorError

from vllm_objectstream.errors import NotFoundError, StorageError
from vllm_objectstream.state import Account
from vllm_objectstream.streams.threads import on_disk

T = TypeVar("T")

FORMAT = 1
_FAULTS = (OSError, SafetensorError, ValueError, LookupError, TypeError)


class Folder:
    """Its files are numbered. They are touched through `run`, so one job at a time."""

    def __init__(self, account: Account, id: str) -> None:
        self.id = id
        self._account = account
        # The checksum keeps "Door" from "door" on a disk that ignores case.
        self._path = account.streams / f"{id}~{crc32(id.encode()):08x}"
        self._lock = asyncio.Lock()
        self._erased = False

    @classmethod
    def all(cls, account: Account) -> list["Folder"]:
        """Less any that is empty, as the server stopped while it was being made."""
        ids = {path.parent.name.rpartition("~")[0] for path in account.streams.glob("*~*/*")}
        return [folder for id in ids if (folder := cls(account, id))._path.is_dir()]

    def check_room(self) -> None:
        self._account.check_room()

    async def run(self, job: Callable[..., T], *args: Any) -> T:
        async with self._lock:
            if self._erased:
                raise NotFoundError(f"Stream {self.id!r} was deleted.")
            return await on_disk(job, *args)

    def file(self, number: int, suffix: str) -> Path:
        return self._path / f"{number:010}{suffix}"

    def numbers(self, suffix: str) -> list[int]:
        stems = (path.name.removesuffix(suffix) for path in self._path.glob(f"*{suffix}"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def write(self, number: int, suffix: str, content: bytes) -> None:
        self._account.write(self.file(number, suffix), content)

    def forget_before(self, first: int, suffix: str) -> None:
        for number in self.numbers(suffix):
            if number < first:
                self._account.delete(self.file(number, suffix))

    def erase(self) -> None:
        self._account.delete(self._path)
        self._erased = True

    @contextmanager
    def reading(self, number: int, suffix: str) -> Iterator[Path]:
        """Whatever is wrong with the file becomes an error that names it."""
        path = self.file(number, suffix)
        try:
            yield path
        except _FAULTS:
            raise StorageError(
                f"Stream {self.id!r} cannot be opened: its file {path.name} is missing or "
                "damaged. Restore it in state_dir, or delete the stream."
            ) from None

    def check_format(self, version: int) -> None:
        if version != FORMAT:
            raise StorageError(
                f"Stream {self.id!r} is in format {version}, of a later version. Upgrade "
                "vllm-objectstream, or delete the stream."
            )
