"""Records what happened: first in the ledger, then in the trail, and only then is the envelope acked."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..schema.notification import Call, Move, Verdict
from ..schema.states import Outcome, State
from ..store.batcher import Batcher
from ..store.broker import TRANSIENT
from ..store.outage import Unreachable, reaching
from ..store.runtime import Runtime
from ..telemetry import metrics
from ..telemetry.logs import log_each
from .effects import record
from .health import report_calls
from .job import Job
from .retry import after_call

_Made = tuple[Job, Call, Callable[[Job], None]]


class Recorder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._calls: Batcher[_Made] = Batcher(self._settle, rest=0.015)
        self._moves: Batcher[tuple[Job, Move | None]] = Batcher(self._write, rest=0.1)

    def called(self, job: Job, call: Call, settled: Callable[[Job], None]) -> None:
        """Record a call that this worker has just made. `settled` is told once the ledger has it."""
        self._calls.add((job, call, settled))

    def found(self, job: Job, call: Call) -> None:
        """Record a call in the trail alone."""
        tier = self._runtime.project.tier(job.notification.priority)
        self._moves.add((job, after_call(job.notification, call, tier, time.time())))

    def decided(self, job: Job, verdict: Verdict | None) -> None:
        """Record why no call is made now. None means that there is nothing to record."""
        self._moves.add(
            (
                job,
                Move(job.notification, verdict, unchanged=verdict.state is State.QUEUED) if verdict else None,
            )
        )

    def close(self) -> None:
        self._calls.close()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._moves.run())
            await self._calls.run()
            self._moves.close()

    async def _settle(self, made: list[_Made]) -> None:
        runtime = self._runtime
        batch = [(job, call) for job, call, _ in made]
        calls = [(job.notification, call) for job, call in batch]
        await runtime.patiently(partial(runtime.ledger.settle, calls), even_if_stopping=True)
        await report_calls(runtime, batch)  # first, so that a retry finds the breaker as its failure left it
        for job, call, settled in made:
            settled(job)
            self.found(job, call)
        _measure(batch)

    async def _write(self, batch: list[tuple[Job, Move | None]]) -> None:
        runtime = self._runtime
        moves = [move for _, move in batch if move]
        log_each(map(_line, await runtime.patiently(partial(record, runtime, moves), even_if_stopping=True)))
        for job, _ in batch:
            if job.is_recorded:  # a slow call comes here twice
                continue
            job.is_recorded = True
            job.delivery.unfinished -= 1
            if not job.delivery.unfinished:
                # If the ack is lost, the envelope comes again and the ledger knows it.
                with suppress(Unreachable), reaching("RabbitMQ", *TRANSIENT):
                    await job.delivery.message.ack()


def _measure(batch: list[tuple[Job, Call]]) -> None:
    groups: defaultdict[tuple[str, str, str | None, Outcome], list[float]] = defaultdict(list)
    for job, call in batch:
        sent = job.notification
        waited = call.called_at + (call.seconds or 0) - (sent.planned_at or sent.event.occurred_at)
        groups[sent.priority, sent.channel, call.provider, call.outcome].append(waited)
    for labels, waits in groups.items():
        metrics.CALLS.labels(*labels).inc(len(waits))
        if labels[-1] is Outcome.ACCEPTED:
            histogram = metrics.DELIVERY_SECONDS.labels(*labels[:-1])
            for waited in waits:
                histogram.observe(waited)


def _line(move: Move) -> dict[str, object]:
    notification = move.notification
    return {
        "event": "notification_" + move.verdict.state,
        "notification_id": notification.id,
        "correlation_id": notification.event.correlation_id,
        "traceparent": notification.event.traceparent,
        "channel": notification.channel,
        "provider": move.call and move.call.provider,
        "reason": move.verdict.reason,
    }
