"""Hands whatever is waiting to one handler, so that a round trip serves many."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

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
