"""Opens http(s) and file URLs under vLLM's rules for media, but with our size limit."""

import asyncio
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO
from urllib.parse import urljoin

import aiohttp
from urllib3.util import parse_url
from vllm import envs
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media.connector import MediaConnector

from vllm_objectstream.errors import BadMediaError, StorageError
from vllm_objectstream.media.frames import ByteLimit, check_bytes, size_of
from vllm_objectstream.settings import Settings

MAX_REDIRECTS = 10
CHUNK_BYTES = 1 << 20


class Fetcher:
    def __init__(self, model_config: Any, settings: Settings) -> None:
        self._settings = settings
        self._rules = MediaConnector(
            allowed_local_media_path=model_config.allowed_local_media_path,
            allowed_media_domains=model_config.allowed_media_domains,
        )

    async def __call__(self, url: str, limit: ByteLimit) -> BinaryIO:
        with ExitStack() as unless_fine:
            file = unless_fine.enter_context(await self._open(url, limit))
            check_bytes(size_of(file), self._settings, limit)
            unless_fine.pop_all()
        return file

    async def _open(self, url: str, limit: ByteLimit) -> BinaryIO:
        try:
            scheme = parse_url(url).scheme
            if scheme == "file":
                return await self._rules.load_from_url_async(url, self)
            if scheme in ("http", "https"):
                return await self._download(url, limit)
        except aiohttp.ClientResponseError as error:
            raise BadMediaError(f"Fetching the URL gave HTTP {error.status}.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's own text may hold the URL's credentials.
            raise BadMediaError(f"Fetching the URL failed: {type(error).__name__}.") from None
        except (ValueError, VLLMValidationError) as error:
            raise BadMediaError(str(error)) from None
        except OSError as error:
            raise StorageError(f"The download cannot go to TMPDIR: {error.strerror}.") from None
        raise BadMediaError("The URL must be an http(s), data or file URL.")

    def load_file(self, path: Path) -> BinaryIO:
        """vLLM calls this with a path that it allows."""
        try:
            if not path.is_file():  # a pipe would block for ever
                raise BadMediaError("The file URL does not name a file that exists.")
            return path.open("rb")
        except OSError as error:
            raise BadMediaError(f"The file cannot be read: {error.strerror}.") from None

    async def _download(self, url: str, limit: ByteLimit) -> BinaryIO:
        # A long file takes long, so the limit is on silence and not on the whole transfer.
        wait = envs.VLLM_VIDEO_FETCH_TIMEOUT
        timeout = aiohttp.ClientTimeout(sock_connect=wait, sock_read=wait)
        for _ in range(1 + MAX_REDIRECTS):
            parsed = parse_url(url)
            self._rules._assert_url_in_allowed_media_domains(parsed)
            async with await self._rules.connection.get_async_response(
                parsed.url, timeout=timeout, allow_redirects=False
            ) as response:
                response.raise_for_status()
                if response.status < 300 or "Location" not in response.headers:
                    return await self._save(response, limit)
                if not envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS:
                    raise BadMediaError("The URL redirects, and this server follows no redirect.")
                url = urljoin(parsed.url, response.headers["Location"])
        raise BadMediaError(f"The URL redirects more than {MAX_REDIRECTS} times.")

    async def _save(self, response: aiohttp.ClientResponse, limit: ByteLimit) -> BinaryIO:
        check_bytes(response.content_length or 0, self._settings, limit)
        with ExitStack() as unless_whole:
            file = unless_whole.enter_context(TemporaryFile())
            async for chunk in response.content.iter_chunked(CHUNK_BYTES):
                check_bytes(file.tell() + len(chunk), self._settings, limit)
                await asyncio.to_thread(file.write, chunk)
            unless_whole.pop_all()
        return file
