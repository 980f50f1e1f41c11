"""Sliding windows in Redis: the one mechanism behind every limit."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from .redis import Redis


class Window(Struct, array_like=True, gc=False):
    key: str  # one key has one span
    most: int
    span: float
    waits: bool = False  # whether the excess joins a line
    member: str = ""  # what is counted, if not the slot's name: the same one twice takes one place


class Slot(Struct, array_like=True, gc=False):
    """A place in each of some windows. Taking the same name twice takes one place."""

    name: str
    windows: Sequence[Window]
    give_up_at: float  # it joins the line for a full window only if its turn comes before this


class Full(NamedTuple):
    fits_at: float
    window: int  # an index into the slot's windows


async def take_slots(redis: Redis, slots: list[Slot], *, dry_run: bool = False) -> list[Full | None]:
    """Take the slots in order, all in one atomic step."""
    answers = await redis.run("windows", slots=slots, dry_run=dry_run) if slots else []
    return [Full(*answer) if answer else None for answer in answers]
