"""The folder in which one server keeps its users' data."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vllm_objectstream.errors import StorageError


class StateFolder:
    """It is made when first written to, so a server that stores nothing needs no disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / "lock", blocking=False, thread_local=False)

    def claim_if_present(self) -> None:
        if self.path.exists():
            with self._claimed():
                pass

    def write(self, path: Path, content: bytes) -> None:
        """After a crash, the file is as it was or as it should be."""
        draft = path.with_suffix(".draft")
        with self._claimed():
            inner = path.parents[: len(path.relative_to(self.path).parents)]
            for folder in reversed(inner):
                folder.mkdir(0o700, exist_ok=True)
            try:
                with open(draft, "wb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            for folder in inner:
                _sync(folder)

    def delete(self, path: Path) -> bool:
        """Whether there was such a file."""
        if not path.exists():
            return False
        with self._claimed():
            path.with_suffix(".draft").unlink(missing_ok=True)
            path.unlink()
            _sync(path.parent)
        return True

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        try:
            if not self._lock.is_locked:
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                self._lock.acquire()
            yield
        except Timeout:
            raise StorageError("Another server uses this state_dir. Give each its own.") from None
        except OSError as error:
            raise StorageError(f"state_dir cannot be written: {error.strerror}.") from None


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
