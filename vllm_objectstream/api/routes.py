"""Every route that the plugin adds."""

from fastapi import APIRouter

from vllm_objectstream.api import concepts, page, socket, streams, watches

router = APIRouter()
for module in (streams, watches, concepts, socket, page):
    router.include_router(module.router)
