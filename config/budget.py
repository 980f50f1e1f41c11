"""What one expression, or one part of a template, may use. An event's data can set any count or width."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
MAX_TURNS = 200_000
MAX_BUILT = 50_000_000  # characters, with all intermediate values
MAX_SECONDS = 2  # of processor time, so that a busy machine refuses nothing more
MEMBER = 8  # what a place in a list counts for
_CLOCK_EVERY = 16  # most evaluations end before the clock is first read


class OverBudget(Exception):
    """Its message names the limit, and quotes no data."""


class _Budget(threading.local):
    turns = ticks = 0
    built: float = 0
    deadline = math.inf

    def renew(self) -> None:
        self.built = self.turns = self.ticks = 0

    def spend(self, characters: float = 0) -> None:
        self.built = built = self.built + characters if characters > 0 else self.built
        if built > MAX_BUILT:
            raise OverBudget(f"builds more than {MAX_BUILT:,} characters")
        self.ticks = ticks = self.ticks + 1
        if ticks == _CLOCK_EVERY:
            self.deadline = time.thread_time() + MAX_SECONDS
        elif not ticks % _CLOCK_EVERY and time.thread_time() > self.deadline:
            raise OverBudget(f"computes for more than {MAX_SECONDS} seconds")

    def each(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.turns += 1
            if self.turns > MAX_TURNS:
                raise OverBudget(f"loops more than {MAX_TURNS:,} times")
            self.spend()
            yield item


BUDGET = _Budget()


def length_as_text(value: object, indent: int = 0) -> int:
    """Roughly. A list that holds one value many times is small in memory, but not once it is printed."""
    if isinstance(value, str | bytes):
        return len(value)
    total, waiting = 0, [(value, 1)]
    while waiting and total <= MAX_BUILT:
        one, depth = waiting.pop()
        if isinstance(one, str | bytes):
            total += len(one)
        elif isinstance(one, int):
            total += one.bit_length() // 3
        elif isinstance(one, dict | list | tuple):
            BUDGET.spend()
            members = (*one, *one.values()) if isinstance(one, dict) else one
            total += len(members) * (MEMBER + indent * depth)
            waiting += [(member, depth + 1) for member in members if not _is_short(member)]
    return total


def _is_short(value: object) -> bool:
    return value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**MEMBER)
