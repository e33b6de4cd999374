"""vLLM-Omni's streaming video protocol, over a stream."""

import asyncio
from collections import deque
from contextlib import aclosing, suppress
from time import monotonic
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from pydantic import ValidationError

from vllm_objectstream.api import messages
from vllm_objectstream.api.messages import SessionConfig, VideoFrame, VideoQuery
from vllm_objectstream.api.routing import Served
from vllm_objectstream.errors import NotFoundError, ObjectStreamError
from vllm_objectstream.media.images import from_base64
from vllm_objectstream.streams.clock import PushedFrame
from vllm_objectstream.streams.model import Model
from vllm_objectstream.streams.service import Service
from vllm_objectstream.streams.stream import Stream
from vllm_objectstream.turns import SCHEME, Turns

router = APIRouter()

CONFIG_SECONDS = 10
QUEUED_MESSAGES, QUEUED_BYTES = 256, 64 << 20  # past either, the oldest frame is dropped


@router.websocket("/v1/video/chat/stream")
async def video_chat(socket: WebSocket, service: Served) -> None:
    if not _is_welcome(socket):
        return await socket.close(status.WS_1008_POLICY_VIOLATION)
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            with service.sockets.holding():
                await _serve(socket, service)
        except ObjectStreamError as error:
            await socket.send_json(_error(error))
        await socket.close()


async def _serve(socket: WebSocket, service: Service) -> None:
    try:
        config = await asyncio.wait_for(_receive(socket), CONFIG_SECONDS)
    except TimeoutError:
        raise ObjectStreamError("No session.config came.") from None
    if not isinstance(config, SessionConfig):
        raise ObjectStreamError("The first message must be session.config.")
    if config.stream_id is not None:
        stream = await service.streams.continued(config.stream_id, config.memory)
        await stream.open()
        return await Session(socket, stream, service.model, config).run()
    stream = await service.streams.create(config=config.memory, durable=False)
    try:
        await Session(socket, stream, service.model, config).run()
    finally:
        with suppress(NotFoundError):
            await service.streams.delete(stream)


class Session:
    """Frames and queries take effect in the order in which they were sent."""

    def __init__(
        self, socket: WebSocket, stream: Stream, model: Model, config: SessionConfig
    ) -> None:
        self._socket, self._stream, self._model = socket, stream, model
        self._options = config.options
        self._turns = Turns(SCHEME + stream.id, config.system_prompt)
        self._inbox = deque[tuple[Any, float]]()  # each with its arrival
        self._news = asyncio.Event()
        self._answering: asyncio.Task[None] | None = None
        self._consumed: VideoFrame | None = None  # the newest, if it had an id
        self._offset: float | None = None  # from the sender's clock to the stream's

    async def run(self) -> None:
        tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._work())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in filter(None, (*tasks, self._answering)):
                task.cancel()

    async def _listen(self) -> None:
        warned = False
        while True:
            try:
                message = await _receive(self._socket)
                if isinstance(message, SessionConfig):
                    raise ObjectStreamError("session.config is sent once.")
                if message.type == "ping":
                    await self._send(type="pong")
                elif message.type != "audio.chunk":
                    await self._queue(message)
                elif not warned:
                    warned = True
                    raise ObjectStreamError("This model cannot hear, so audio is ignored.")
            except ObjectStreamError as error:
                await self._send(**_error(error))

    async def _queue(self, message: Any) -> None:
        self._inbox.append((message, monotonic()))
        self._news.set()
        while len(self._inbox) > QUEUED_MESSAGES or (
            sum(queued.size for queued, _ in self._inbox) > QUEUED_BYTES
        ):
            oldest = next((e for e in self._inbox if isinstance(e[0], VideoFrame)), self._inbox[0])
            self._inbox.remove(oldest)
            if isinstance(oldest[0], VideoFrame):
                self._stream.drop(1)
                await self._acknowledge(*oldest, reason="dropped")

    async def _work(self) -> None:
        while True:
            while not self._inbox:
                self._news.clear()
                await self._news.wait()
            message, arrival = self._inbox.popleft()
            if isinstance(message, VideoFrame):
                await self._push(message, arrival)
                continue
            if self._answering:
                if isinstance(message, VideoQuery):  # a new question interrupts
                    self._answering.cancel()
                await asyncio.wait([self._answering])
            if not isinstance(message, VideoQuery):
                return await self._send(type="session.done")
            self._answering = asyncio.create_task(self._answer(message.text))

    async def _push(self, frame: VideoFrame, arrival: float) -> None:
        stream = self._stream
        before = stream.ledger.counts.frames_seen
        # Omni keeps every frame, so one that has no time is never so early as to be skipped.
        time = max(stream.clock.next_time, stream.clock.time_at(arrival))
        if frame.pts_ms is not None:
            self._offset = time - frame.pts_ms / 1000 if self._offset is None else self._offset
            time = max(0, self._offset + frame.pts_ms / 1000)
        try:
            with stream.queueing(1):
                await stream.push([PushedFrame(from_base64(frame.data), time)], arrival)
        except ObjectStreamError as error:
            return await self._send(**_error(error))
        sampled = stream.ledger.counts.frames_seen > before
        if sampled and frame.frame_id:
            self._consumed = frame
        await self._acknowledge(frame, arrival, reason=None if sampled else "filtered")

    async def _answer(self, question: str) -> None:
        text, started = "", False
        with suppress(WebSocketDisconnect):
            try:
                if not self._stream.ledger.counts.frames_seen:
                    raise ObjectStreamError("No frames buffered")  # Omni's clients know these words
                await self._send(type="response.start")
                started = True
                if newest := self._consumed:
                    ids, pts = [newest.frame_id], newest.pts_ms
                    await self._send(type="video.frames.consumed", frame_ids=ids, latest_pts_ms=pts)
                answer = self._model.answer(self._turns.messages(question), self._options)
                async with aclosing(answer):
                    async for delta in answer:
                        text += delta
                        await self._send(type="response.text.delta", delta=delta)
                self._turns.add(question, text)
            except ObjectStreamError as error:
                await self._send(**_error(error))
            if started:
                await self._send(type="response.text.done", text=text)

    async def _acknowledge(self, frame: VideoFrame, arrival: float, reason: str | None) -> None:
        if frame.frame_id:
            await self._send(
                type="video.frame.ack",
                **frame.model_dump(include={"frame_id", "pts_ms", "capture_ts_ms"}),
                accepted=reason is None,
                buffered_frames=self._stream.ledger.counts.frames_seen,
                server_receive_ts_ms=1000 * arrival,
                **({"reason": reason} if reason else {}),
            )

    async def _send(self, **message: Any) -> None:
        try:
            await self._socket.send_json(message)
        except RuntimeError:  # Starlette's word for a socket that has closed
            raise WebSocketDisconnect from None


async def _receive(socket: WebSocket) -> Any:
    event = await socket.receive()
    if event["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    try:
        return messages.ANY.validate_json(event.get("text") or event.get("bytes") or "")
    except ValidationError as error:
        fault = error.errors()[0]
        raise ObjectStreamError(": ".join([*map(str, fault["loc"]), fault["msg"][:400]])) from None


def _error(reason: object) -> dict[str, str]:
    return {"type": "error", "message": str(reason)}


def _is_welcome(socket: WebSocket) -> bool:
    """Browsers let any site open a WebSocket, so `--allowed-origins` is applied here."""
    origin, allowed = socket.headers.get("origin"), socket.app.state.args.allowed_origins
    if origin is None or origin in allowed or "*" in allowed:
        return True
    return origin.partition("://")[2] == socket.headers.get("host")
