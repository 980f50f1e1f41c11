"""One queue in a worker: a consumer, a sender for each provider, and a recorder."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

import msgspec
from aio_pika.abc import AbstractIncomingMessage

from ..schema.notification import Envelope
from ..store import broker
from ..store.broker import Lane
from ..store.dispatch import dispatch
from ..store.outage import Unreachable, close_quietly, reaching, until_stopped
from ..store.runtime import Runtime
from ..telemetry.logs import log
from .backlog import Backlog
from .failover import Split
from .job import Delivery, jobs_of
from .providers import provider_classes
from .recorder import Recorder
from .relief import Relief
from .sender import Sender

_ENVELOPE = msgspec.json.Decoder(Envelope)
_LEASE_IN_TIMEOUTS = 3
_RELIEVE_EVERY = 0.05


class LaneWorker:
    def __init__(self, runtime: Runtime, lane: Lane) -> None:
        self._runtime = runtime
        self._lane = lane
        project, settings = runtime.project, runtime.project.settings
        channel = settings.channels[lane.channel]
        has_urgent = any(tier.urgent and tier.lane == lane.name for tier in settings.priorities.values())
        self._lease = _LEASE_IN_TIMEOUTS * max(project.provider(name).timeout for name in channel.providers)
        backlogs = {
            name: Backlog(project.provider(name).slots(settings.worker.concurrency), has_urgent=has_urgent)
            for name in channel.providers
        }
        self._split = Split(backlogs, channel.shares())
        self._recorder = Recorder(runtime)
        is_shared = has_urgent or len(backlogs) > 1
        self._relief = Relief(
            self._split, self._recorder, settings.worker.prefetch, self._lease, is_shared=is_shared
        )
        self._unacked: list[Delivery] = []
        self._has_unacked = asyncio.Event()
        self._cancel_consumer: Callable[[], Awaitable[object]] | None = None
        self._adopting: set[asyncio.Future[None]] = set()

    async def run(self) -> None:
        runtime = self._runtime
        async with AsyncExitStack() as opened, asyncio.TaskGroup() as tasks:
            sending = []
            for name in self._split.backlogs:
                settings = runtime.project.provider(name)
                provider = provider_classes()[settings.kind](name, settings, runtime.keyring)
                provider.open(runtime)
                opened.push_async_callback(provider.close)
                sender = Sender(runtime, provider, self._split, self._recorder, self._lease)
                sending.append(tasks.create_task(until_stopped(sender.run())))
            recording = tasks.create_task(self._recorder.run())
            consuming = tasks.create_task(
                runtime.patiently(self._consume, even_if_stopping=True, endless=True)
            )
            relieving = tasks.create_task(self._relieve())
            if runtime.project.is_split(self._lane.channel):
                tasks.create_task(until_stopped(self._follow_shares()))
            await runtime.stopping.wait()
            # The connection stays until the last outcome is recorded, so that its envelope can be acked.
            relieving.cancel()
            for backlog in self._split.backlogs.values():
                backlog.close()
            if self._cancel_consumer:
                await close_quietly(self._cancel_consumer())
            await asyncio.wait(sending)
            await self._hand_back()
            self._recorder.close()
            await recording
            consuming.cancel()

    async def _hand_back(self) -> None:
        """Publish anew what was not started. Left to RabbitMQ it would count as redelivered: as a crash, and
        as a call of unknown outcome if the ledger were lost before another worker took it.
        """
        while self._adopting:
            await asyncio.wait(self._adopting)
        waiting = (job for one in self._split.backlogs.values() for line in one.lines for job in line.jobs)
        epoch = self._runtime.ledger.epoch
        jobs = [job for job in waiting if not job.delivery.redeliveries or job.delivery.ledger_epoch == epoch]
        with suppress(Unreachable):
            await dispatch(self._runtime, (job.notification for job in jobs), replayed=True)
            for job in jobs:
                self._recorder.decided(job, None)

    async def _follow_shares(self) -> None:
        runtime, name = self._runtime, self._lane.channel
        while not runtime.stopping.is_set():
            channel = runtime.project.settings.channels[name]
            self._split.set_shares(await runtime.patiently(partial(runtime.breakers.shares, name, channel)))
            await runtime.patiently.rest(min(1, channel.failover.every / 4))

    async def _relieve(self) -> None:
        while await self._has_unacked.wait():
            await asyncio.sleep(_RELIEVE_EVERY)
            self._unacked = [delivery for delivery in self._unacked if delivery.unfinished]
            if not self._unacked:
                self._has_unacked.clear()
            self._relief.relieve(len(self._unacked))

    async def _consume(self) -> None:
        project = self._runtime.project
        lost = asyncio.Event()
        with reaching("RabbitMQ", *broker.TRANSIENT):
            connection = await self._runtime.broker.connect()
            try:
                async with asyncio.timeout(broker.TIMEOUT):
                    channel = await connection.channel(publisher_confirms=False)
                    channel.close_callbacks.add(lambda *_: lost.set())
                    (await channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(
                        lambda _: lost.set()
                    )
                    await channel.set_qos(prefetch_count=project.settings.worker.prefetch)
                    await broker.declare_exchange(channel, project)
                    queue = await broker.declare_queue(channel, project, self._lane)
                    if not self._runtime.stopping.is_set():
                        self._cancel_consumer = partial(queue.cancel, await queue.consume(self._receive))
                log.info("consuming", queue=queue.name)
                await lost.wait()
            finally:
                self._cancel_consumer = None
                await close_quietly(connection.close())
                self._unacked = []
                for backlog in self._split.backlogs.values():
                    backlog.clear()
        raise Unreachable("RabbitMQ", "the connection or the queue was lost")

    async def _receive(self, message: AbstractIncomingMessage) -> None:
        try:
            jobs = jobs_of(_ENVELOPE.decode(message.body), message, self._runtime.project)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            # If it was ours, its rows are still queued in the trail, and the sweeper publishes them again.
            log.error("envelope_unreadable", routing_key=message.routing_key, bytes=len(message.body))
            await message.ack()
            return
        if jobs[0].delivery.ledger_epoch != self._runtime.ledger.epoch:
            await self._adopt(jobs[0].delivery)
        self._unacked.append(jobs[0].delivery)
        self._has_unacked.set()
        for job in jobs:
            if verdict := self._split.assign(job):
                self._recorder.decided(job, verdict)

    async def _adopt(self, delivery: Delivery) -> None:
        """A backlog can outlive the ledger. A later crash must not put all that was prefetched in doubt."""
        self._adopting.add(done := asyncio.get_running_loop().create_future())
        try:
            with suppress(Unreachable):
                if (envelope_id := delivery.message.message_id) and (
                    epoch := await self._runtime.ledger.adopt(
                        envelope_id, is_first_delivery=not delivery.redeliveries
                    )
                ):
                    delivery.ledger_epoch = epoch
        finally:
            self._adopting.remove(done)
            done.set_result(None)
