"""A lane's received jobs and its send slots. Urgent jobs go first, and some slots are theirs alone."""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable
from itertools import chain, islice

from .job import Job

_RESERVED_SHARE = 0.1
_SUSPECT_REDELIVERIES = 5


def is_crash_suspect(job: Job) -> bool:
    return job.delivery.redeliveries >= _SUSPECT_REDELIVERIES


class Backlog:
    def __init__(self, slots: int, urgent_tiers: Collection[str]) -> None:
        self._urgent_tiers = urgent_tiers
        self._urgent: deque[Job] = deque()
        self._rest: deque[Job] = deque()
        self._free = slots
        self._reserved = max(1, int(slots * _RESERVED_SHARE)) if urgent_tiers else 0
        self._changed = asyncio.Event()
        self._closed = False

    def add(self, jobs: list[Job]) -> None:
        """Add the jobs of one envelope, which share a tier."""
        self._line_of(jobs[0]).extend(jobs)
        self._changed.set()

    def put_back(self, jobs: Iterable[Job]) -> None:
        for job in reversed(list(jobs)):
            self._line_of(job).appendleft(job)

    def clear(self) -> None:
        """Forget what came over a lost connection. RabbitMQ delivers it again."""
        self._urgent.clear()
        self._rest.clear()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def ready(self) -> bool:
        """Wait for a job that has a free slot. False once closed."""
        while not (
            self._closed or (self._urgent and self._free) or (self._rest and self._free > self._reserved)
        ):
            self._changed.clear()
            await self._changed.wait()
        return not self._closed

    def take(self) -> list[Job]:
        """As many jobs as have a free slot. One that may be crashing workers comes alone."""
        taken: list[Job] = []
        for line, room in ((self._urgent, self._free), (self._rest, self._free - self._reserved)):
            while line and len(taken) < room:
                if is_crash_suspect(line[0]):
                    return taken or [line.popleft()]
                taken.append(line.popleft())
        return taken

    def peek(self, most: int) -> list[Job]:
        return list(islice(chain(self._urgent, self._rest), most))

    def occupy_slot(self) -> None:
        self._free -= 1

    def free_slot(self) -> None:
        self._free += 1
        self._changed.set()

    def _line_of(self, job: Job) -> deque[Job]:
        return self._urgent if job.notification.priority in self._urgent_tiers else self._rest
