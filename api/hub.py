"""Wakes a gateway's live clients when their feeds change, and reads for many of them in one query.

A client has at most one page in memory, and gets the next only when it has taken that one.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from ..store import feeds
from ..store.batcher import Batcher
from ..store.feeds import News, Range
from ..store.outage import until_stopped
from ..store.runtime import Runtime
from ..telemetry import metrics

PAGE = 20


@dataclass(eq=False, slots=True)
class Listener:
    recipient_id: str
    after: int | None  # the last number that it has; None until it is known where the feed ends
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Hub:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._listeners: dict[str, set[Listener]] = {}  # by their recipients' tags
        self._count = 0
        self._admissions, self._admitted_at = (
            float(runtime.project.settings.gateway.accept_rate),
            time.monotonic(),
        )
        self._reads: Batcher[tuple[Listener, asyncio.Future[News]]] = Batcher(self._read, most=500)
        self._acks: Batcher[Range] = Batcher(self._store_acks, rest=0.1, most=500)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(until_stopped(self._runtime.patiently(self._listen, endless=True)))
            for batcher in (self._reads, self._acks):
                tasks.create_task(until_stopped(batcher.run()))
            await self._runtime.stopping.wait()
            listening.cancel()
            self._reads.close()
            self._acks.close()

    def admits(self) -> bool:
        """After an outage every client comes back at once, so they are let in at a steady rate."""
        settings, now = self._runtime.project.settings.gateway, time.monotonic()
        self._admissions = min(
            settings.accept_rate, self._admissions + (now - self._admitted_at) * settings.accept_rate
        )
        self._admitted_at = now
        if self._admissions < 1 or self._count >= settings.connections:
            return False
        self._admissions -= 1
        return True

    @contextmanager
    def listening(self, recipient_id: str, after: int | None) -> Iterator[Listener]:
        listener, tag = Listener(recipient_id, after), feeds.tag_of(recipient_id)
        listener.changed.set()
        self._listeners.setdefault(tag, set()).add(listener)
        self._count += 1
        metrics.LIVE_CLIENTS.inc()
        try:
            yield listener
        finally:
            self._count -= 1
            metrics.LIVE_CLIENTS.dec()
            self._listeners[tag].remove(listener)
            if not self._listeners[tag]:
                del self._listeners[tag]

    async def next_news(self, listener: Listener) -> News:
        """Wait for a change, and move the listener on past the items that are returned."""
        await listener.changed.wait()
        listener.changed.clear()  # before the read, so that a change during it is not missed
        answer: asyncio.Future[News] = asyncio.get_running_loop().create_future()
        self._reads.add((listener, answer))
        news = await answer
        listener.after = news.items[-1][0] if news.items else news.last_seq
        if listener.after < news.last_seq:
            listener.changed.set()
        return news

    def acknowledge(self, listener: Listener, first: int, last: int) -> None:
        self._acks.add(Range(listener.recipient_id, first, last))

    async def _listen(self) -> None:
        async for signal in self._runtime.database.listen(feeds.CHANNEL):
            # None comes when listening has begun, and whatever happened before that has been missed.
            for tag in list(self._listeners) if signal is None else feeds.tags_in(signal):
                for listener in self._listeners.get(tag, ()):
                    listener.changed.set()

    async def _read(self, batch: list[tuple[Listener, "asyncio.Future[News]"]]) -> None:
        cursors = [(listener.recipient_id, listener.after) for listener, _ in batch]
        found = await self._runtime.patiently(partial(feeds.news, self._runtime.database, cursors, PAGE))
        for (_, answer), news in zip(batch, found, strict=True):
            if not answer.done():  # else its client has gone
                answer.set_result(news)

    async def _store_acks(self, ranges: list[Range]) -> None:
        await self._runtime.patiently(partial(feeds.mark, self._runtime.database, "ack", ranges))
