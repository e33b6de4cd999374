"""Serves the page. It holds no data, so it needs no key; its calls to `/v1` do."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse, RedirectResponse

from vllm_objectstream.errors import NotFoundError

router = APIRouter(prefix="/objectstream", include_in_schema=False)

_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("")
async def read_page() -> FileResponse:
    return await read_asset("index.html")


@router.get("/")
async def leave_slash() -> RedirectResponse:
    """The page's links are relative, so that it works under a proxy's prefix."""
    return RedirectResponse("../objectstream")


@router.get("/{name}")
async def read_asset(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError("The page has no such file.")
    return FileResponse(_FILES[name], headers=_HEADERS)
