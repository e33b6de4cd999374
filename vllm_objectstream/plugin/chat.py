"""Routes every chat's video through the memory.

vLLM renders the conversation as usual, with a marker token for each video, and we then put
a snapshot in each marker's place. All of its chat-like routes render through one method,
so they all behave alike, and a request with no video is only given its tenant's cache salt.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import GracefulHTTPError

from vllm_objectstream.backbones.snapshot import Snapshot
from vllm_objectstream.errors import ObjectStreamError
from vllm_objectstream.plugin import prompt as prompts
from vllm_objectstream.plugin.caller import is_routed, salted
from vllm_objectstream.plugin.engine import VllmEngine
from vllm_objectstream.plugin.prompt import Prompt
from vllm_objectstream.settings import Sampling, parse
from vllm_objectstream.streams import conversation as conversations
from vllm_objectstream.streams.commons import Commons


class ChatRenderer:
    """Takes the place of `OnlineRenderer.preprocess_chat`."""

    def __init__(self, state: Any, commons: Commons, engine: VllmEngine, files: Sampling) -> None:
        config = state.vllm_config
        self._stock = state.online_renderer.preprocess_chat
        self._models = state.openai_serving_models
        self._commons = commons
        self._tenants = state.objectstream
        self._engine = engine
        self._file_sampling = files
        self._most_videos = config.model_config.multimodal_config.get_limit_per_prompt("video")
        self._most_positions = config.model_config.hf_text_config.max_position_embeddings
        self._ahead = commons.settings.prefill_ahead and config.cache_config.enable_prefix_caching

    async def __call__(self, request: Any, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return await self._render(request, messages, *args, **kwargs)
        except ObjectStreamError as error:
            raise GracefulHTTPError(str(error), error.status) from None

    async def _render(self, request: Any, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        backbone = self._commons.backbone
        stream_id = _stream_id(request)
        chat = conversations.read(messages, backbone.marker, stream_id)
        if not chat.videos:
            rendered, plain = await self._stock(request, messages, *args, **kwargs)
            return rendered, list(map(salted, plain))
        service = self._tenants.service()
        if len(chat.videos) > self._most_videos:
            raise ObjectStreamError(f"--limit-mm-per-prompt allows {self._most_videos} videos.")
        sampling = _take_sampling(request)

        # Otherwise vLLM takes an image to be in the engine once it is rendered, and leaves it
        # out of other requests. But this one may wait long for its video, or be refused.
        kwargs["skip_mm_cache"] = True
        # Whatever else can be wrong with the request comes out before a stream is changed.
        rendered, [prompt] = await self._stock(request, chat.messages, *args, **kwargs)
        prompt = salted(prompt)
        places = prompts.find_markers(prompt, backbone, len(chat.videos))
        if stream_id is not None:
            request.to_sampling_params(1, {})  # vLLM would validate them after the append
            retry = await asyncio.to_thread(conversations.fingerprint, messages)
            await service.continue_chat(
                stream_id, chat, sampling or Sampling(), retry, routed=is_routed()
            )
        first = service.stream_at(chat.videos[0])
        snapshots = await service.snapshots(chat.videos, sampling or self._file_sampling)
        spliced = prompts.splice(prompt, places, snapshots, backbone, self._engine.dtype)
        self._check_positions(spliced, snapshots)

        if self._ahead and first and (opening := prompts.opening(prompt, places[0])):
            lora = self._models.lora_requests.get(getattr(request, "model", None))
            self._commons.ahead.asked(first, snapshots[0], self._prefiller(opening, lora))
        return rendered, [spliced]

    def _prefiller(self, opening: Prompt, lora: Any) -> Any:
        async def prefill(snapshot: Snapshot) -> None:
            place = len(opening["prompt_token_ids"]) - 1
            prompt = prompts.splice(
                opening, [place], [snapshot], self._commons.backbone, self._engine.dtype
            )
            await self._engine.prefill(prompt, lora)

        return prefill

    def _check_positions(self, prompt: Prompt, snapshots: Sequence[Snapshot]) -> None:
        """A position beyond the model's table would end the engine."""
        extra = prompts.extra_positions(snapshots)
        if extra > 0 and len(prompt["prompt_token_ids"]) + extra > self._most_positions:
            raise ObjectStreamError(
                f"These videos span more than the model's {self._most_positions} positions. "
                "Ask about fewer long videos at once."
            )


def _stream_id(request: Any) -> str | None:
    if not isinstance(request, ChatCompletionRequest):
        return None
    stream_id = (request.model_extra or {}).get("stream_id")
    if not isinstance(stream_id, str | None):
        raise ObjectStreamError("stream_id must be a string.")
    return stream_id


def _take_sampling(request: Any) -> Sampling | None:
    """vLLM refuses all `media_io_kwargs` by default. Our own limits make these two safe."""
    others = dict(getattr(request, "media_io_kwargs", None) or {})
    if "video" not in others:
        return None
    sampling = parse(Sampling, others.pop("video"), "media_io_kwargs.video")
    request.media_io_kwargs = others or None
    return sampling
