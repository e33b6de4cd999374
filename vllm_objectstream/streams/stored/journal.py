"""A stream's records: a checkpoint, and then a file for each append since."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from blake3 import blake3
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from vllm_objectstream.streams.ledger import Ledger
from vllm_objectstream.streams.stored import graph
from vllm_objectstream.streams.stored.folder import FORMAT, Folder

SUFFIX = ".safetensors"
# A new checkpoint is due after this many appends, or once they take this many times its bytes.
MOST_APPENDS, MOST_GROWTH = 256, 4
SMALL_BYTES = 1 << 20


@dataclass(frozen=True)
class _Header:
    checkpoint: int  # the number of the record that this one builds on, or its own
    ledger: Ledger


_HEADER = TypeAdapter(_Header)


class Journal:
    """Its methods block. A record is one file, which is there whole or not at all."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._checkpoint = 0
        self._sizes: list[int] = []  # from the checkpoint on

    @property
    def appends(self) -> int:
        return len(self._sizes) - 1

    @property
    def is_long(self) -> bool:
        grown = sum(self._sizes[1:]) > MOST_GROWTH * max(SMALL_BYTES, self._sizes[0])
        return grown or self.appends >= MOST_APPENDS

    def ledger(self) -> Ledger:
        """The newest, read without its tensors, and so not yet checked."""
        return self._newest()[1].ledger

    def read(self, given: Callable[[], Sequence[object]]) -> Iterator[tuple[Ledger, Any]]:
        """The checkpoint, and then each append. `given` is called anew for each."""
        newest, header = self._newest()
        sizes = []
        for number in range(min(header.checkpoint, newest), newest + 1):
            with self._folder.reading(number, SUFFIX) as path, safe_open(path, "pt") as file:
                about = file.metadata()
                # Copies, or each would keep its file mapped.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                if about["blake3"] != _digest(about["stream"], tensors):
                    raise ValueError
                flat = json.loads(tensors["graph"].numpy().tobytes())
                record = self._header(about).ledger, graph.rebuild(flat, tensors, given())
                sizes.append(path.stat().st_size)
            yield record
        self._checkpoint, self._sizes = header.checkpoint, sizes

    def append(self, ledger: Ledger, value: Any, given: Sequence[object]) -> None:
        self._sizes.append(self._write(_Header(self._checkpoint, ledger), value, given))

    def restart(self, ledger: Ledger, value: Any, given: Sequence[object]) -> None:
        """Write a checkpoint, which outdates all before it."""
        number = self._next
        self._sizes = [self._write(_Header(number, ledger), value, given)]
        self._checkpoint = number

    def prune(self) -> None:
        self._folder.forget_before(self._checkpoint, SUFFIX)

    @property
    def _next(self) -> int:
        return self._checkpoint + len(self._sizes)

    def _write(self, header: _Header, value: Any, given: Sequence[object]) -> int:
        flat, tensors = graph.flatten(value, given)
        tensors["graph"] = graph.as_tensor(json.dumps(flat, separators=(",", ":")).encode())
        stream = _HEADER.dump_json(header).decode()
        about = {"format": str(FORMAT), "stream": stream, "blake3": _digest(stream, tensors)}
        self._folder.write(self._next, SUFFIX, content := save(tensors, about))
        return len(content)

    def _newest(self) -> tuple[int, _Header]:
        number = max(self._folder.numbers(SUFFIX), default=0)
        with self._folder.reading(number, SUFFIX) as path, safe_open(path, "pt") as file:
            return number, self._header(file.metadata())

    def _header(self, about: Mapping[str, str]) -> _Header:
        self._folder.check_format(int(about["format"]))
        return _HEADER.validate_json(about["stream"])


def _digest(header: str, tensors: Mapping[str, Tensor]) -> str:
    hasher = blake3(header.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        hasher.update(tensor.view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
