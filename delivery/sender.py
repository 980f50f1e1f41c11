"""Sends a lane's jobs for one provider, in batches: vet, last look, gate, render, budget, claim, call."""

import asyncio
import math
import time
from typing import Any

from ..config.units import DAY
from ..schema.notification import Call, Verdict
from ..schema.states import Reason, State
from ..store import suppressions, trail
from ..store.runtime import Runtime
from ..store.standing import look
from ..store.windows import Slot, Window, take_slots
from ..telemetry import metrics
from .backlog import is_crash_suspect
from .call import cut_off, make_call
from .failover import Split
from .gatekeeper import admit, over_budget
from .job import Job
from .providers.base import Message, Provider
from .recorder import Recorder
from .render import Renderer
from .suspects import Step, resolve

# "No means no" holds up to a second before the call: a look is reused for half of that, and void at 0.9.
_LOOK_REUSED_FOR = 0.5
_LOOK_VOID_AFTER = 0.9
_LOOK_AHEAD = 500
_CRASHES_ALLOWED = 3


class Sender:
    def __init__(
        self, runtime: Runtime, provider: Provider[Any], split: Split, recorder: Recorder, lease: float
    ) -> None:
        self._runtime = runtime
        self._provider = provider
        self._split = split
        self._backlog = split.backlogs[provider.name]
        self._recorder = recorder
        self._renderer = Renderer(runtime)
        self._lease = lease
        self._callback_url = runtime.project.callback_url(provider.name)
        self._epoch = ""  # in which this batch was vetted; the ledger may since have heard of a later one
        # The calls are our own tasks, since the AMQP client cancels its callbacks when it loses a connection.
        self._calls: set[asyncio.Task[None]] = set()
        self._held: dict[str, Job] = {}  # taken from the backlog, and not yet handed on
        self._doubtful_claims: list[Job] = []

    async def run(self) -> None:
        """Send until the backlog is closed, then finish the calls in flight."""
        try:
            self._epoch = (await self._runtime.patiently(self._runtime.ledger.read)).epoch
            while await self._backlog.ready():
                await self._runtime.patiently(self._start_batch)
        finally:
            if self._calls:
                await asyncio.wait(self._calls)

    async def _start_batch(self) -> None:
        if self._doubtful_claims:
            await self._release_claims()
        self._held = {job.owner: job for job in self._backlog.take()}
        try:
            await self._vet()
            await self._last_look()
            await self._count_crash()
            if rendered := await self._render(await self._gate()):
                await self._claim_and_call(rendered)
        finally:
            self._backlog.put_back(self._held.values())

    def _decided(self, job: Job, verdict: Verdict | None) -> None:
        self._recorder.decided(self._held.pop(job.owner), verdict)

    async def _vet(self) -> None:
        suspects = [job for job in self._held.values() if job.vetted_in != self._epoch]
        if not suspects:
            return
        reading = await self._runtime.ledger.read(job.notification for job in suspects)
        self._epoch = reading.epoch
        known = await trail.progress(self._runtime.database, (job.notification.id for job in suspects))
        twins = {job.notification.id for job in suspects if job.delivery.replayed}
        await trail.note_twins(
            self._runtime.database, [key for key in twins & known.keys() if known[key].state is State.QUEUED]
        )
        for job, entry in zip(suspects, reading.entries, strict=True):
            notification = job.notification
            step = resolve(
                notification.attempt,
                entry,
                known.get(notification.id),
                reading,
                self._lease,
                redelivered_past_ledger=bool(job.delivery.redeliveries)
                and job.delivery.ledger_epoch != reading.epoch,
                replayed=job.delivery.replayed,
            )
            if entry or step is Step.DROP:
                metrics.REPEATS.labels("ledger" if entry else "trail").inc()
            if step is Step.SEND:
                job.vetted_in = reading.epoch
            elif isinstance(step, Call):
                self._recorder.found(self._held.pop(job.owner), step)
            else:
                self._decided(job, None if step is Step.DROP else step)

    async def _last_look(self) -> None:
        runtime, jobs = self._runtime, list(self._held.values())
        if any(time.monotonic() - job.looked_at > _LOOK_REUSED_FOR for job in jobs):
            coming = jobs + self._backlog.peek(_LOOK_AHEAD)
            notifications = [job.notification for job in coming]
            looked_at = time.monotonic()  # before the read, since the process may stall after it
            listed = await suppressions.verdicts(
                runtime.database, await runtime.address_key(), runtime.project, notifications
            )
            standing = await look(runtime.database, notifications)
            for job in coming:
                job.standing, job.looked_at, job.listed = standing, looked_at, listed.get(job.notification.id)
        now = time.time()
        for job in jobs:
            job.judged_at = now
            if verdict := job.standing.judge(job.notification, now) or job.listed:
                self._decided(job, verdict)

    async def _count_crash(self) -> None:
        """An often-redelivered job comes alone and is counted, so that only the true crasher is given up."""
        for job in [job for job in self._held.values() if is_crash_suspect(job)]:
            window = Window(
                f"crashes:{job.notification.id}:{job.notification.attempt}", _CRASHES_ALLOWED, DAY
            )
            if any(await take_slots(self._runtime.redis, [Slot(job.owner, [window], 0)])):
                self._decided(job, Verdict(State.DEAD, Reason.CRASHED_WORKER))

    async def _gate(self) -> list[Job]:
        vetted = [job for job in self._held.values() if job.vetted_in == self._epoch]
        admitted, diverted, decided = await admit(self._runtime, self._provider, self._split, vetted)
        for job in diverted:
            del self._held[job.owner]
        for job, verdict in decided:
            self._decided(job, verdict)
        return admitted

    async def _render(self, jobs: list[Job]) -> list[tuple[Job, Message]]:
        await self._renderer.fetch_templates(job.notification for job in jobs)
        rendered = []
        for job in jobs:
            message = await self._renderer.render(job.notification, job.standing, job.judged_at)
            if isinstance(message, Verdict):
                self._decided(job, message)
            else:
                rendered.append((job, message))
        for job, verdict in await over_budget(self._runtime, rendered) if rendered else ():
            self._decided(job, verdict)
        return [(job, message) for job, message in rendered if job.owner in self._held]

    async def _claim_and_call(self, ready: list[tuple[Job, Message]]) -> None:
        # Until the answer is in hand, these claims may or may not have been made.
        self._doubtful_claims = [job for job, _ in ready]
        claims = [(job.notification, job.owner) for job, _ in ready]
        reading = await self._runtime.ledger.claim(self._epoch, self._provider.name, self._lease, claims)
        self._doubtful_claims = []
        if reading.epoch != self._epoch:
            self._epoch = reading.epoch
            return
        region = self._runtime.region
        void_before = math.inf if region and not region.is_held else time.monotonic() - _LOOK_VOID_AFTER
        calls = []
        for (job, message), entry in zip(ready, reading.entries, strict=True):
            if entry:
                job.vetted_in = None  # another copy got there first
            elif job.looked_at < void_before:
                self._doubtful_claims.append(job)
            else:
                self._backlog.occupy_slot(self._held.pop(job.owner))
                calls.append(asyncio.create_task(self._call(job, message)))
        if calls:
            batch = asyncio.create_task(cut_off(calls, self._provider.settings.timeout))
            self._calls.add(batch)
            batch.add_done_callback(self._calls.discard)
        if self._doubtful_claims:
            await self._release_claims()

    async def _release_claims(self) -> None:
        await self._runtime.ledger.release([(job.notification, job.owner) for job in self._doubtful_claims])
        self._doubtful_claims = []

    async def _call(self, job: Job, message: Message) -> None:
        message.callback_url = self._callback_url
        call = await make_call(self._provider, message)
        if call.segments:
            call.country, call.cost = job.route.country, job.cost
        # Its slot stays taken until the ledger has the outcome, which bounds what a crash leaves in doubt.
        self._recorder.called(job, call, self._backlog.free_slot)
