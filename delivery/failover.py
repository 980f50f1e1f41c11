"""Gives each job of a lane to a provider, and moves it when that one cannot take it."""

import random
import time
from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate

from ..config.units import MINUTE
from ..schema.notification import Verdict
from ..schema.states import Reason, State
from ..store.breakers import Gate
from .backlog import Backlog
from .job import BULK, Job

# By rank, the widest spread of held messages. So after an outage the most urgent come round first.
_LONGEST_SPREAD = (1.0, 20.0, 5 * MINUTE)


class Split:
    def __init__(self, backlogs: Mapping[str, Backlog], shares: Mapping[str, float]) -> None:
        self.backlogs = backlogs
        self._names = list(backlogs)
        self.set_shares(shares)

    def set_shares(self, shares: Mapping[str, float]) -> None:
        self._bounds = list(accumulate(shares[name] for name in self._names))[:-1]

    def assign(self, job: Job) -> Verdict | None:
        """Returns the verdict on a job that no provider is for."""
        notification = job.notification
        if device := notification.terms.device:
            if device.provider not in self.backlogs:
                return Verdict(
                    State.DEAD, Reason.NO_ROUTE, f"{device.provider} no longer serves this channel"
                )
            name = device.provider
        else:
            # By its id, so that bulk which is held comes back to the same provider until the shares move.
            index = bisect(self._bounds, int(notification.id[-6:], 16) * 100 / 16**6)
            name = self._names[
                (index + (0 if job.rank == BULK else notification.failures)) % len(self._names)
            ]
        self.backlogs[name].add(job)
        return None

    def divert(self, job: Job, away_from: str, *, is_open: bool) -> bool:
        """Move a job of the priority lane to a provider that it has not tried. Bulk waits for its own."""
        if job.rank == BULK or job.notification.terms.device or len(self._names) == 1:
            return False
        job.refused_by = {**job.refused_by, away_from: is_open}
        others = [name for name in self._names if name not in job.refused_by]
        if is_open and not others:  # better to wait for a quota than for a breaker
            others = [name for name, was_open in job.refused_by.items() if not was_open]
        if others:
            self.backlogs[others[0]].add(job)
        return bool(others)


def held(job: Job, provider: str, gate: Gate) -> Verdict:
    """A hold uses no attempt. The longer the outage, the wider its backlog is spread."""
    spread = min(1 + gate.open_since / 4, _LONGEST_SPREAD[job.rank])
    due_at = time.time() + gate.next_probe_in + random.uniform(0, spread)
    return Verdict(State.SCHEDULED, Reason.BREAKER_OPEN, provider, min(due_at, job.notification.expires_at))
