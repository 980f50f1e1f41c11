"""Keeps one item that trips a fault of ours from holding up the rest of its batch."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from .outage import Stopped, Unreachable

T = TypeVar("T")


async def isolating(
    batch: list[T],
    work: Callable[[list[T]], Awaitable[None]],
    give_up: Callable[[T, Exception], Awaitable[None]],
) -> None:
    """Run `work`, which must be safe to repeat, on ever smaller halves until the culprit stands alone."""
    try:
        await work(batch)
    except (Stopped, Unreachable):
        raise
    except Exception as error:
        if len(batch) == 1:
            await give_up(batch[0], error)
        else:
            middle = len(batch) // 2
            await isolating(batch[:middle], work, give_up)
            await isolating(batch[middle:], work, give_up)
