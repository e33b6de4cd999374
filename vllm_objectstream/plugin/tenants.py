"""Each API key has its own streams, concepts and caches."""

import asyncio
import ctypes
from collections.abc import Callable

from vllm_objectstream.plugin.caller import ONLY_TENANT, current_tenant, tenant_of
from vllm_objectstream.state import Account, StateFolder
from vllm_objectstream.streams import metrics
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.model import Model
from vllm_objectstream.streams.service import Service
from vllm_objectstream.streams.stream import Stream

SWEEP_SECONDS = 5


class Tenants:
    def __init__(
        self, commons: Commons, storage: StateFolder, keys: list[str], model: Callable[[str], Model]
    ) -> None:
        """`model` is given a tenant."""
        tenants = {tenant_of(key, keys) for key in keys} or {ONLY_TENANT}
        most = commons.settings.max_state_bytes
        self._services = {t: Service(commons, Account(storage, t, most), model(t)) for t in tenants}
        self._commons = commons
        self._tasks: list[asyncio.Task[None]] = []

    def service(self) -> Service:
        """The present caller's."""
        return self._services[current_tenant()]

    async def start(self) -> None:
        await self._commons.start()
        for service in self._services.values():
            await service.load()
            self._tasks.append(asyncio.create_task(service.concepts.rebuild()))
        self._tasks.append(asyncio.create_task(self._sweep()))
        metrics.STREAMS.set_function(lambda: len(self._streams))
        metrics.STREAMS_IN_RAM.set_function(lambda: sum(s.in_ram for s in self._streams))
        metrics.TOKENS_RETAINED.set_function(
            lambda: sum(stream.ledger.counts.tokens_retained for stream in self._streams)
        )
        metrics.STATE_BYTES.set_function(
            lambda: sum(service.account.bytes for service in self._services.values())
        )

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        for stream in self._streams:
            stream.close()

    @property
    def _streams(self) -> list[Stream]:
        return [stream for service in self._services.values() for stream in service.streams]

    async def _sweep(self) -> None:
        idle = self._commons.settings.idle_seconds
        while True:
            await asyncio.sleep(min(SWEEP_SECONDS, idle))
            if any([await stream.sleep_if_idle(idle) for stream in self._streams]):
                # glibc keeps what is freed in the middle of its heaps, unless it is asked.
                await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, 0)
