"""The in-app inbox, live: over a WebSocket or as server-sent events."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec
from aiohttp import WSMsgType, web
from pydantic import BaseModel, Field

from ..store.feeds import News
from .endpoint import SIGNED, Endpoints, Request, validated
from .hub import Hub, Listener
from .inbox import PREFIX, Seq, holder
from .problems import Problem

endpoint = Endpoints()
HUB = web.AppKey("hub", Hub)
STREAMS = web.AppKey("streams", set[asyncio.Task[None]])  # cancelled to end them at shutdown
TOKEN_EXPIRED = 4401  # the close code that tells a client to get a new token
_HEARTBEAT = 25.0


class StreamEvent(BaseModel):
    id: str = Field(description="The last sequence number, from which to resume.")
    data: str = Field(description="The same JSON as in a frame of the WebSocket.")


class _Ack(msgspec.Struct):
    ack: int


@endpoint(f"GET {PREFIX}socket", SIGNED, None, status=101, query=("token", "after"))
async def open_socket(request: Request) -> web.StreamResponse:
    """A WebSocket that sends each message after `after`, in order. Answer with {"ack": seq}."""
    with _admitted(request, request.http.query.get("after")) as (listener, expires_at):
        socket = web.WebSocketResponse(heartbeat=_HEARTBEAT, max_msg_size=1024, compress=False, timeout=2)
        await socket.prepare(request.http)

        async def send(frames: list[tuple[int | None, bytes]]) -> None:
            for _, frame in frames:
                await socket.send_frame(frame, WSMsgType.TEXT)

        async def take_acks() -> None:
            acked = 0
            async for frame in socket:
                with suppress(msgspec.MsgspecError, TypeError):
                    # Only what was sent, and only once, so that a client cannot make work out of nothing.
                    if (
                        last := min(msgspec.json.decode(frame.data, type=_Ack).ack, listener.after or 0)
                    ) > acked:
                        request.http.app[HUB].acknowledge(listener, acked + 1, last)
                        acked = last

        await _stream(request, listener, expires_at, send, take_acks)
        await socket.close(code=TOKEN_EXPIRED if time.time() >= expires_at else 1012)
        return socket


@endpoint(
    f"GET {PREFIX}events", SIGNED, StreamEvent, media_type="text/event-stream", query=("token", "after")
)
async def open_event_stream(request: Request) -> web.StreamResponse:
    """The same as server-sent events, which resume by Last-Event-ID. Acknowledge by a mark."""
    after = request.http.headers.get("Last-Event-ID") or request.http.query.get("after")
    with _admitted(request, after) as (listener, expires_at):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        await stream.prepare(request.http)

        async def send(frames: list[tuple[int | None, bytes]]) -> None:
            await stream.write(
                b"".join(
                    b"id: %d\ndata: %s\n\n" % (seq or listener.after or 0, frame) for seq, frame in frames
                )
            )

        async def keep_alive() -> None:
            await stream.write(b"retry: %d\n\n" % random.randint(1000, 10_000))
            while True:
                await asyncio.sleep(_HEARTBEAT)
                await stream.write(b":\n\n")

        await _stream(request, listener, expires_at, send, keep_alive)
        return stream


@contextmanager
def _admitted(request: Request, after: str | None) -> Iterator[tuple[Listener, float]]:
    recipient_id, expires_at = holder(request)
    last = validated(Seq | None, after, "after")
    hub = request.http.app[HUB]
    if not hub.admits():
        raise Problem(503, "Too many clients at once.", headers={"Retry-After": str(random.randint(1, 10))})
    with hub.listening(recipient_id, last) as listener:
        yield listener, expires_at


async def _stream(
    request: Request,
    listener: Listener,
    expires_at: float,
    send: Callable[[list[tuple[int | None, bytes]]], Awaitable[None]],
    beside: Callable[[], Awaitable[None]],
) -> None:
    """Until the client goes, falls behind or outlives its token, or the gateway stops."""
    app, patience = request.http.app, request.runtime.project.settings.gateway.send_timeout

    async def feed() -> None:
        unread = None
        while True:
            news = await app[HUB].next_news(listener)
            try:
                async with asyncio.timeout(patience):
                    await send(_frames(news, listener, with_counts=news.unread != unread))
            except TimeoutError:
                if transport := request.http.transport:
                    transport.abort()  # a polite close would wait behind all that it has not read
                return
            unread = news.unread

    async def quietly(work: Callable[[], Awaitable[None]]) -> None:
        with suppress(ConnectionError):
            await work()

    tasks = [asyncio.create_task(quietly(work)) for work in (feed, beside)]
    app[STREAMS].add(tasks[0])
    try:
        await asyncio.wait(
            tasks, timeout=expires_at - time.time() + 0.01, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        app[STREAMS].discard(tasks[0])
        for task in tasks:
            task.cancel()
    await asyncio.wait(tasks)


def _frames(news: News, listener: Listener, *, with_counts: bool) -> list[tuple[int | None, bytes]]:
    frames: list[tuple[int | None, bytes]] = [
        (seq, b'{"type":"message","unread":%d,"message":%s}' % (news.unread, bytes(item)))
        for seq, item in news.items
    ]
    if with_counts and not frames:
        frames.append(
            (None, b'{"type":"counts","unread":%d,"last_seq":%d}' % (news.unread, listener.after or 0))
        )
    return frames
