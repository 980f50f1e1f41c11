"""Keeps a saturated provider from filling the prefetch, where it would hold up others and urgent messages.

Its waiting jobs move to another provider or to timers, and its slow calls get a timer that stands in for
their envelope.
"""

import random
import time
from collections import defaultdict

from ..config.units import MINUTE
from ..schema.notification import Verdict
from ..schema.states import Reason, State
from .backlog import SLOW_CALL, Backlog, Line
from .failover import Split
from .recorder import Recorder

_LONGEST_IN_MEMORY = 10 * MINUTE  # RabbitMQ closes a channel whose message is unacked for 30
_LONGEST_GUESS = 20.0  # without a quota nobody knows when the provider will be well
_GUESSED_RATE = 200.0


class Relief:
    def __init__(
        self, split: Split, recorder: Recorder, prefetch: int, lease: float, *, is_shared: bool
    ) -> None:
        """A lane is shared if it has several providers or an urgent tier. Any other can simply back up."""
        self._split = split
        self._recorder = recorder
        self._prefetch = prefetch
        self._lease = lease
        self._is_shared = is_shared
        self._last_turn: defaultdict[int, float] = defaultdict(float)  # by line

    def relieve(self, unacked: int) -> None:
        crowded = self._is_shared and unacked >= self._prefetch / 2
        for name, backlog in self._split.backlogs.items():
            for line in backlog.lines:
                if line.jobs and backlog.is_stalled(line):
                    self._divert(name, line)
                saturated = line.jobs and (backlog.is_over_quota(line) or backlog.is_stalled(line))
                if saturated and (
                    crowded or time.monotonic() - line.jobs[0].delivery.received_at > _LONGEST_IN_MEMORY
                ):
                    self._shed(name, backlog, line)
            if crowded:
                self._cover_slow_calls(backlog)

    def _divert(self, name: str, line: Line) -> None:
        staying = [job for job in line.jobs if not self._split.divert(job, name, is_open=False)]
        line.jobs.clear()
        line.jobs.extend(staying)

    def _shed(self, name: str, backlog: Backlog, line: Line) -> None:
        """Each job is due at its turn, so that it comes round about once."""
        now, rest = time.time(), max(0.0, line.blocked_until - time.monotonic())
        rate = line.rate if backlog.is_over_quota(line) else None
        kept = 0 if backlog.is_stalled(line) else min(int(rate or _GUESSED_RATE) + 1, self._prefetch // 4)
        shed = [line.jobs.pop() for _ in range(len(line.jobs) - kept)]
        for job in reversed(shed):
            if rate:
                due_at = self._last_turn[id(line)] = (
                    max(self._last_turn[id(line)], now + rest + kept / rate) + 1 / rate
                )
            else:
                due_at = now + rest + random.uniform(0.5, min(1 + len(shed) / _GUESSED_RATE, _LONGEST_GUESS))
            verdict = Verdict(
                State.SCHEDULED, Reason.PROVIDER_BUSY, name, min(due_at, job.notification.expires_at)
            )
            self._recorder.decided(job, verdict)

    def _cover_slow_calls(self, backlog: Backlog) -> None:
        for job, began in backlog.in_flight.values():
            if time.monotonic() - began < SLOW_CALL:
                break
            if not job.is_covered:
                job.is_covered = True
                self._recorder.decided(job, Verdict(State.QUEUED, due_at=time.time() + self._lease))
