"""Routes a batch of records: tokens, then inbox and trail in one transaction, then publish, then tokens.

Every step is safe to repeat, so an outage or a crash at any point is mended by routing the batch again.
"""

import time
from collections.abc import Iterable

from ..config.settings import Source
from ..schema.event import Rejected
from ..schema.ids import event_id
from ..schema.states import EventOutcome, EventReason, State
from ..store import inbox, trail
from ..store.database import Transaction
from ..store.dispatch import dispatch
from ..store.isolation import isolating
from ..store.runtime import Runtime
from ..telemetry.logs import locate, log
from .arrival import Arrival
from .batch import Routed, decide_batch
from .decode import Record


class Router:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def route(self, records: list[Record], source: Source) -> None:
        """Return once every record is in the trail and its notifications are safe in RabbitMQ."""
        runtime = self._runtime

        async def route_all(some: list[Record]) -> None:
            arrivals = [Arrival.read(record, source, runtime.keyring) for record in some]
            await runtime.patiently(lambda: self._route(arrivals))

        async def reject(record: Record, error: Exception) -> None:
            log.error("routing_failed", topic=record.topic, offset=record.offset, error=locate(error))
            arrival = Arrival.rejected(record, Rejected(EventReason.INTERNAL_ERROR, locate(error)))
            await runtime.patiently(lambda: self._route([arrival]))

        await isolating(records, route_all, reject)

    async def _route(self, arrivals: list[Arrival]) -> None:
        runtime = self._runtime
        tokens = await inbox.read_tokens(runtime.redis, [arrival.identity for arrival in arrivals])
        arrivals = [
            arrival
            for arrival, token in zip(arrivals, tokens, strict=True)
            if not arrival.repeats(token, runtime.keyring)
        ]
        if not arrivals:
            return
        project, now = runtime.project, time.time()
        await runtime.prepare(project)
        entry = _Entry(runtime, now)
        async with runtime.database.transaction() as transaction:
            await entry.sort(transaction, arrivals)
            results = await decide_batch(runtime, project, transaction, entry.new, now)
            decisions = [decision for routed in results for decision in routed.decisions]
            await trail.write_events(transaction, [routed.row for routed in results])
            await trail.write_notifications(transaction, decisions)
        queued = [decision.notification for decision in decisions if decision.verdict.state is State.QUEUED]
        await dispatch(runtime, queued, replayed=False)
        # In the inbox but without a token: whoever routed it may have died before publishing.
        await dispatch(runtime, await trail.queued_of_events(runtime.database, entry.repeated), replayed=True)
        _log(results)
        await inbox.write_tokens(runtime.redis, entry.done, project.settings.retention.inbox)


class _Entry:
    """Sorts arrivals by what the inbox knows of them."""

    def __init__(self, runtime: Runtime, now: float) -> None:
        self._keyring = runtime.keyring
        self._now_ms = int(now * 1000)
        self.new: dict[str, Arrival] = {}  # by event id
        self.repeated: set[str] = set()  # event ids
        self.done: dict[str, str] = {}  # the tokens to set

    async def sort(self, transaction: Transaction, arrivals: list[Arrival]) -> None:
        first_fingerprints = {arrival.identity: arrival.fingerprint for arrival in reversed(arrivals)}
        seen = await inbox.enter(transaction, first_fingerprints, self._now_ms)
        conflicts = []
        for arrival in arrivals:
            identity = arrival.identity
            earlier = seen.get(identity)
            fingerprint = earlier.fingerprint if earlier else first_fingerprints[identity]
            if not arrival.repeats(fingerprint, self._keyring):
                conflicts.append(arrival.as_conflict())
                continue
            self.done[identity] = fingerprint
            if earlier:
                self.repeated.add(event_id(earlier.first_seen_ms, identity))
            else:
                self.new.setdefault(event_id(self._now_ms, identity), arrival)
        if conflicts:
            await self.sort(transaction, conflicts)


def _log(results: Iterable[Routed]) -> None:
    for routed in results:
        row = routed.row
        write = log.warning if row.outcome is EventOutcome.REJECTED else log.info
        write(
            f"event_{row.outcome}",
            event_id=row.id,
            correlation_id=row.correlation_id,
            traceparent=row.traceparent,
            type=row.type,
            reason=row.reason,
            notifications=len(routed.decisions),
        )
