"""Records what happened: first in the ledger, then in the trail, and only then is the envelope acked."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from ..schema.notification import Call, Move, Notification, Verdict
from ..schema.states import Outcome, State
from ..store.batcher import Batcher
from ..store.broker import TRANSIENT
from ..store.outage import Unreachable, reaching
from ..store.runtime import Runtime
from ..telemetry import metrics
from ..telemetry.logs import log
from .effects import record
from .health import report_calls
from .job import Job
from .retry import after_call


class Recorder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._calls: Batcher[tuple[Job, Call]] = Batcher(self._settle, rest=0.005)
        self._moves: Batcher[tuple[Job, Move | None]] = Batcher(self._write, rest=0.05)

    def called(self, job: Job, call: Call) -> None:
        """Record a call that this worker has just made."""
        self._calls.add((job, call))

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

    async def _settle(self, batch: list[tuple[Job, Call]]) -> None:
        runtime = self._runtime
        calls = [(job.notification, call) for job, call in batch]
        await runtime.patiently(partial(runtime.ledger.settle, calls), even_if_stopping=True)
        await report_calls(runtime, batch)  # first, so that a retry finds the breaker as its failure left it
        for job, call in batch:
            self.found(job, call)
            _measure(job.notification, call)

    async def _write(self, batch: list[tuple[Job, Move | None]]) -> None:
        runtime = self._runtime
        moves = [move for _, move in batch if move]
        for move in await runtime.patiently(partial(record, runtime, moves), even_if_stopping=True):
            _log(move)
        for job, _ in batch:
            if job.is_recorded:  # a slow call comes here twice
                continue
            job.is_recorded = True
            job.delivery.unfinished -= 1
            if not job.delivery.unfinished:
                # If the ack is lost, the envelope comes again and the ledger knows it.
                with suppress(Unreachable), reaching("RabbitMQ", *TRANSIENT):
                    await job.delivery.message.ack()


def _measure(notification: Notification, call: Call) -> None:
    labels = (notification.priority, notification.channel, call.provider)
    metrics.CALLS.labels(*labels, call.outcome).inc()
    if call.outcome is Outcome.ACCEPTED:
        due = notification.planned_at or notification.event.occurred_at
        metrics.DELIVERY_SECONDS.labels(*labels).observe(call.called_at + (call.seconds or 0) - due)


def _log(move: Move) -> None:
    notification = move.notification
    log.info(
        f"notification_{move.verdict.state}",
        notification_id=notification.id,
        correlation_id=notification.event.correlation_id,
        traceparent=notification.event.traceparent,
        channel=notification.channel,
        provider=move.call and move.call.provider,
        reason=move.verdict.reason,
    )
