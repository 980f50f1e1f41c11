"""Hands whatever is waiting to one handler, so that a round trip serves many."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from .isolation import isolating
from .outage import Stopped, Unreachable

T = TypeVar("T")


class Batcher(Generic[T]):
    def __init__(
        self, handle: Callable[[list[T]], Awaitable[None]], rest: float = 0, most: int = 2000
    ) -> None:
        """`rest` follows a batch: under load it makes batches larger, and an idle system never waits."""
        self._handle = handle
        self._rest = rest
        self._most = most
        self._waiting: list[T] = []
        self._wake = asyncio.Event()
        self._closed = False

    def add(self, item: T) -> None:
        self._waiting.append(item)
        self._wake.set()

    def close(self) -> None:
        """Let `run` return once all that is waiting has been handled."""
        self._closed = True
        self._wake.set()

    async def run(self) -> None:
        while self._waiting or not self._closed:
            await self._wake.wait()
            batch, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
            if not (self._waiting or self._closed):
                self._wake.clear()
            if batch:
                await self._handle(batch)
            if self._rest and len(batch) < self._most:
                await asyncio.sleep(self._rest)


class Gathering(Generic[T]):
    """For callers who each wait for their own item: those who come while a batch is handled share one."""

    def __init__(self, handle: Callable[[list[T]], Awaitable[None]], most: int = 500) -> None:
        self._handle = handle
        self._most = most
        self._waiting: list[tuple[T, asyncio.Future[Exception | None]]] = []
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, item: T) -> None:
        done: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, done))
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._drain())
        if error := await asyncio.shield(done):
            raise error

    async def _drain(self) -> None:
        async def blame(entry: tuple[T, asyncio.Future[Exception | None]], error: Exception) -> None:
            entry[1].set_result(error)

        while batch := self._waiting[: self._most]:
            del self._waiting[: self._most]
            outage = None
            try:
                await isolating(batch, lambda some: self._handle([item for item, _ in some]), blame)
            except (Stopped, Unreachable) as error:
                outage = error
            for _, done in batch:
                if not done.done():
                    done.set_result(outage)
