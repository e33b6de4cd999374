"""Each API key has its own streams, concepts and caches."""

import asyncio

from vllm_objectstream.concepts.store import Store
from vllm_objectstream.plugin.caller import ONLY_TENANT, current_tenant, tenant_of
from vllm_objectstream.plugin.prompt import Prompt
from vllm_objectstream.state import StateFolder
from vllm_objectstream.streams.commons import Commons
from vllm_objectstream.streams.service import Service


class Tenants:
    def __init__(self, commons: Commons, storage: StateFolder, keys: list[str]) -> None:
        tenants = {tenant_of(key, keys) for key in keys} or {ONLY_TENANT}
        self._services = {tenant: Service(commons, Store(storage, tenant)) for tenant in tenants}
        self._rebuilding: list[asyncio.Task[None]] = []

    def service(self) -> Service:
        """The present caller's."""
        return self._services[current_tenant()]

    def salted(self, prompt: Prompt) -> Prompt:
        """A prefix hit would tell one tenant what another has shown the model."""
        if len(self._services) == 1:
            return prompt
        return prompt | {"cache_salt": current_tenant() + prompt.get("cache_salt", "")}

    async def start(self) -> None:
        for service in self._services.values():
            await service.concepts.load()
            self._rebuilding.append(asyncio.create_task(service.concepts.rebuild()))

    def stop(self) -> None:
        for task in self._rebuilding:
            task.cancel()
        for service in self._services.values():
            for stream in list(service.streams):
                stream.close()
