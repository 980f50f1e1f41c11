"""The jobs of one lane that wait for one provider, and its send slots.

Urgent jobs have a line of their own, go first, and have some slots to themselves.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from .job import Job

_BATCH = 100  # more would keep the event loop, and so an urgent message, waiting
_RESERVED_SHARE = 0.1
_SUSPECT_REDELIVERIES = 5
SLOW_CALL = 0.5
_REFUSAL_COUNTS_FOR = 0.5


def is_crash_suspect(job: Job) -> bool:
    return job.delivery.redeliveries >= _SUSPECT_REDELIVERIES


@dataclass
class Line:
    reserved: int  # the slots that it must leave free
    jobs: deque[Job] = field(default_factory=deque)
    blocked_until: float = -math.inf  # by the quota; like every time here, on the monotonic clock
    rate: float | None = None  # what the quota gives it


class Backlog:
    def __init__(self, slots: int, *, has_urgent: bool) -> None:
        self.slots = slots
        self.lines = (Line(0), Line(max(1, int(slots * _RESERVED_SHARE)) if has_urgent else 0))
        self.in_flight: dict[str, tuple[Job, float]] = {}  # with when each call began, the oldest first
        self._changed = asyncio.Event()
        self._closed = False

    def add(self, job: Job) -> None:
        self._line_of(job).jobs.append(job)
        self._changed.set()

    def put_back(self, jobs: Iterable[Job]) -> None:
        for job in reversed(list(jobs)):
            self._line_of(job).jobs.appendleft(job)

    def block(self, job: Job, seconds: float, rate: float | None) -> None:
        """The quota has refused this job, so its line rests."""
        line = self._line_of(job)
        line.blocked_until, line.rate = time.monotonic() + seconds, rate

    def clear(self) -> None:
        """Forget what came over a lost connection. RabbitMQ delivers it again."""
        for line in self.lines:
            line.jobs.clear()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def ready(self) -> bool:
        """Wait for a job that may try for a slot. False once closed."""
        while not (self._closed or self._next_line()):
            self._changed.clear()
            rests = [rest for line in self.lines if (rest := line.blocked_until - time.monotonic()) > -0.01]
            with suppress(TimeoutError):
                async with asyncio.timeout(max(0.001, min(rests)) if rests else None):
                    await self._changed.wait()
        return not self._closed

    def take(self) -> list[Job]:
        """As many jobs of one line as have a free slot. One that may be crashing workers comes alone."""
        taken: list[Job] = []
        if line := self._next_line():
            room = min(self._room(line), _BATCH)
            if line.rate:  # no use in looking at many more than the quota can give
                room = min(room, max(20, int(line.rate / 4)))
            while line.jobs and len(taken) < room:
                if is_crash_suspect(line.jobs[0]):
                    return taken or [line.jobs.popleft()]
                taken.append(line.jobs.popleft())
        return taken

    def peek(self, most: int) -> list[Job]:
        return list(islice(chain(*(line.jobs for line in self.lines)), most))

    def occupy_slot(self, job: Job) -> None:
        self.in_flight[job.owner] = (job, time.monotonic())

    def free_slot(self, job: Job) -> None:
        del self.in_flight[job.owner]
        self._changed.set()

    def is_over_quota(self, line: Line) -> bool:
        return time.monotonic() < line.blocked_until + _REFUSAL_COUNTS_FOR

    def is_stalled(self, line: Line) -> bool:
        """Its slots are full, and most of them have been for a while. One slow call says nothing."""
        middle = next(islice(self.in_flight.values(), len(self.in_flight) // 2, None), None)
        return self._room(line) <= 0 and middle is not None and time.monotonic() - middle[1] > SLOW_CALL

    def _next_line(self) -> Line | None:
        now = time.monotonic()
        return next(
            (line for line in self.lines if line.jobs and self._room(line) > 0 and now >= line.blocked_until),
            None,
        )

    def _room(self, line: Line) -> int:
        return self.slots - len(self.in_flight) - line.reserved

    def _line_of(self, job: Job) -> Line:
        return self.lines[job.rank > 0]
