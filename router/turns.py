"""Lets other batches, and above all other topics, go on during a long computation."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_TURN = 50  # items: about a millisecond


async def in_turns(items: Sequence[T]) -> AsyncIterator[T]:
    for index, item in enumerate(items, 1):
        yield item
        if not index % _TURN:
            await asyncio.sleep(0)
