"""The folder in which one server keeps its users' data."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from math import inf
from pathlib import Path
from threading import Lock
from zlib import crc32

from filelock import FileLock, Timeout

from vllm_objectstream.errors import StorageError, TooManyError

DRAFT = ".draft"  # ends the name of what is not yet there, or no longer


class StateFolder:
    """One server holds it at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / "lock", blocking=False, thread_local=False)

    @classmethod
    def by_default(cls, home: Path, port: int, address: str) -> "StateFolder":
        """A folder for each port, so that a server that restarts finds its own.

        A server that shares its port with one at another address gets a folder beside that one.
        """
        usual = cls(home / f"port-{port}")
        aside = cls(home / f"port-{port}-{crc32(address.encode()):08x}")
        if aside.path.exists():
            return aside
        holder = usual.path / "address"
        with suppress(OSError):  # a server that stores nothing needs no disk
            try:
                usual._claim()
            except Timeout:
                if holder.read_text() != address:
                    aside._claim()
                    return aside
            else:
                holder.write_text(address)
        return usual

    @contextmanager
    def claimed(self) -> Iterator[None]:
        try:
            self._claim()
            yield
        except Timeout:
            raise StorageError("Another server uses this state_dir. Give each its own.") from None
        except OSError as error:
            raise StorageError(f"state_dir cannot be written: {error.strerror}.") from None

    def _claim(self) -> None:
        if not self._lock.is_locked:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock.acquire()


class Account:
    """One tenant's files, and how many bytes they take. Its methods block."""

    def __init__(self, state: StateFolder, tenant: str, most_bytes: float = inf) -> None:
        self.concepts = state.path / "concepts" / tenant
        self.streams = state.path / "streams" / tenant
        self.bytes = 0
        self._state, self._most_bytes, self._counting = state, most_bytes, Lock()
        if state.path.exists():
            with state.claimed():
                for folder in (self.concepts, self.streams):
                    for draft in list(folder.rglob(f"*{DRAFT}")):
                        if not draft.parent.name.endswith(DRAFT):
                            _remove(draft)
                    self.bytes += _size(folder)

    def check_room(self) -> None:
        if self.bytes >= self._most_bytes:
            raise TooManyError(
                f"Stored streams and concepts take max_state_bytes ({self._most_bytes}). "
                "Delete some."
            )

    def write(self, path: Path, content: bytes) -> None:
        """After a crash or a power cut, the file is as it was or as it should be."""
        draft = path.with_name(path.name + DRAFT)
        with self._state.claimed():
            missing = list(takewhile(lambda folder: not folder.exists(), path.parents))
            for folder in reversed(missing):
                folder.mkdir(0o700, exist_ok=True)
            before = _size(path)
            try:
                with open(draft, "wb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            self._count(len(content) - before)
            for changed in (path, *missing):
                _sync(changed.parent)

    def delete(self, path: Path) -> bool:
        """A file or a folder, all at once. Whether there was one."""
        if not path.exists():
            return False
        with self._state.claimed():
            size = _size(path)
            # A folder takes many steps to remove, so it is put out of sight first.
            _remove(path.rename(path.with_name(path.name + DRAFT)) if path.is_dir() else path)
            self._count(-size)
            _sync(path.parent)
        return True

    def _count(self, change: int) -> None:
        with self._counting:
            self.bytes += change


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
