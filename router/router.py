"""Routes a batch of records: tokens, then inbox and trail in one transaction, then publish, then tokens.

Every step is safe to repeat, so an outage or a crash at any point is mended by routing the batch again.
"""

import time
from collections import Counter
from itertools import accumulate, compress, groupby
from typing import Any

from ..config.settings import Source
from ..schema.event import Rejected
from ..schema.ids import event_id
from ..schema.states import EventOutcome, EventReason
from ..store import inbox, stops, timers, trail
from ..store.database import Transaction
from ..store.dispatch import dispatch, queued_by
from ..store.isolation import isolating
from ..store.runtime import Runtime
from ..telemetry import metrics
from ..telemetry.logs import locate, log, log_each
from .arrival import Arrival
from .avro import SchemaRegistry, is_framed
from .batch import Routed, decide_batch
from .decode import Record
from .turns import in_turns

_BATCH_BYTES = 1024 * 1024  # decoded, JSON takes about ten times its size


class Router:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        url = runtime.environment.schema_registry_url
        self._registry = SchemaRegistry(url.get_secret_value() if url else None)

    async def route(self, records: list[Record], source: Source) -> None:
        """Return once every record is in the trail and its notifications are safe in RabbitMQ."""

        async def route_all(some: list[Record]) -> None:
            await self.route_arrivals(await self._runtime.patiently(lambda: self.read(some, source)))

        async def reject(record: Record, error: Exception) -> None:
            log.error("routing_failed", topic=record.topic, offset=record.offset, error=locate(error))
            await self.route_arrivals(
                [Arrival.rejected(record, Rejected(EventReason.INTERNAL_ERROR, locate(error)))]
            )

        sizes = accumulate(len(record.value) for record in records)
        for _, batch in groupby(zip(records, sizes, strict=True), key=lambda pair: pair[1] // _BATCH_BYTES):
            await isolating([record for record, _ in batch], route_all, reject)

    async def read(self, records: list[Record], source: Source) -> list[Arrival]:
        arrivals = []
        async for record in in_turns(records):
            try:
                arrivals.append(Arrival.read(await self.unframed(record), source, self._runtime.keyring))
            except Rejected as rejection:
                arrivals.append(Arrival.rejected(record, rejection))
        return arrivals

    async def unframed(self, record: Record) -> Record:
        """With a value in JSON, whether or not it came as Avro. Raises Rejected."""
        return await self._registry.to_json(record) if is_framed(record) else record

    async def route_arrivals(self, arrivals: list[Arrival], *, replay: bool = False) -> None:
        """A replay routes anew those that matched no rule when they were first seen."""
        await self._runtime.patiently(lambda: self._route(arrivals, replay))

    async def _route(self, arrivals: list[Arrival], replay: bool = False) -> None:
        runtime = self._runtime
        project, now = runtime.project, time.time()
        kept_for = project.settings.retention.inbox
        by_token: dict[str, Arrival] = {}
        for arrival in arrivals:  # of repeats, the first counts: its time sets expiry and cutover
            by_token.setdefault(inbox.token_of(arrival.identity, arrival.fingerprint), arrival)
        if not replay:
            done = await inbox.have_tokens(runtime.redis, kept_for, list(by_token))
            for token in compress(list(by_token), done):
                del by_token[token]
        metrics.REPEATS.labels("token").inc(len(arrivals) - len(by_token))
        if not (arrivals := list(by_token.values())):
            return
        await runtime.prepare(project)
        entry = _Entry(runtime, now)
        async with runtime.database.transaction() as transaction:
            await entry.sort(transaction, arrivals)
            unmatched = await trail.take_unmatched(transaction, entry.repeated) if replay else {}
            entry.new |= {event: entry.repeated.pop(event) for event in unmatched}
            results = await decide_batch(runtime, project, transaction, entry.new, now, replay=replay)
            for routed in results if unmatched else ():
                routed.row.first_received_at = unmatched.get(routed.row.id)
            decisions = [decision for routed in results for decision in routed.decisions]
            await trail.write_events(transaction, [routed.row for routed in results])
            await trail.write_notifications(transaction, decisions)
            await stops.add(transaction, [stop for routed in results for stop in routed.stops], "rule")
            await timers.set_timers(transaction, [timer for routed in results for timer in routed.fan_outs])
        _report(results)
        metrics.REPEATS.labels("inbox").inc(len(arrivals) - len(results))
        await dispatch(runtime, queued_by(decisions), replayed=False)
        # In the inbox but without a token: whoever routed it may have died before publishing.
        await dispatch(runtime, await trail.queued_of_events(runtime.database, entry.repeated), replayed=True)
        await inbox.write_tokens(runtime.redis, kept_for, list(by_token))


class _Entry:
    """Sorts arrivals by what the inbox knows of them."""

    def __init__(self, runtime: Runtime, now: float) -> None:
        self._keyring = runtime.keyring
        self._now_ms = int(now * 1000)
        self.new: dict[str, Arrival] = {}  # by event id
        self.repeated: dict[str, Arrival] = {}  # likewise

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
            if earlier:
                self.repeated[event_id(earlier.first_seen_ms, identity)] = arrival
            else:
                self.new.setdefault(event_id(self._now_ms, identity), arrival)
        if conflicts:
            await self.sort(transaction, conflicts)


def _report(results: list[Routed]) -> None:
    now = time.time()
    for outcome, number in Counter(routed.row.outcome for routed in results).items():
        metrics.EVENTS.labels(outcome).inc(number)
    for topic, of_topic in groupby(results, key=lambda routed: routed.row.topic):
        histogram = metrics.ROUTING_SECONDS.labels(topic)
        for routed in of_topic:
            histogram.observe(now - routed.row.occurred_at)
    log_each(_line(routed) for routed in results if routed.row.outcome is not EventOutcome.REJECTED)
    for routed in results:
        if routed.row.outcome is EventOutcome.REJECTED:
            log.warning(**_line(routed))


def _line(routed: Routed) -> dict[str, Any]:
    row = routed.row
    return {
        "event": "event_" + row.outcome,
        "event_id": row.id,
        "correlation_id": row.correlation_id,
        "traceparent": row.traceparent,
        "type": row.type,
        "reason": row.reason,
        "notifications": len(routed.decisions),
    }
