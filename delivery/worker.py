"""The worker: each of its lanes has a consumer, a sender and a recorder of its own."""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack

import msgspec
from aio_pika.abc import AbstractIncomingMessage

from ..config.document import suggest
from ..config.project import Project
from ..schema.errors import PostbellError
from ..schema.notification import Envelope
from ..store import broker
from ..store.broker import Lane
from ..store.outage import Unreachable, close_quietly, reaching, until_stopped
from ..store.runtime import Runtime
from ..telemetry.logs import log
from .backlog import Backlog
from .job import jobs_of
from .providers import provider_classes
from .recorder import Recorder
from .sender import Sender

_ENVELOPE = msgspec.json.Decoder(Envelope)


def select_lanes(project: Project, channels: Collection[str] = (), lanes: Collection[str] = ()) -> list[Lane]:
    """The lanes that a worker is asked for, once it is sure that their providers are set up."""
    for what, asked, known in (
        ("channel", channels, project.settings.channels),
        ("lane", lanes, project.lanes),
    ):
        for name in asked:
            if name not in known:
                raise PostbellError(
                    f"There is no {what} {name!r}{suggest(name, known) or '; there are: ' + ', '.join(known)}"
                )
    selected = [
        lane
        for lane in broker.lanes_of(project)
        if (not channels or lane.channel in channels) and (not lanes or lane.name in lanes)
    ]
    project.require_providers(
        name for lane in selected for name in project.settings.channels[lane.channel].providers
    )
    return selected


async def run_worker(runtime: Runtime, lanes: list[Lane]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for lane in lanes:
            tasks.create_task(_LaneWorker(runtime, lane).run())


class _LaneWorker:
    def __init__(self, runtime: Runtime, lane: Lane) -> None:
        self._runtime = runtime
        self._lane = lane
        settings = runtime.project.settings
        urgent = {
            name for name, tier in settings.priorities.items() if tier.urgent and tier.lane == lane.name
        }
        self._backlog = Backlog(settings.worker.concurrency, urgent)

    async def run(self) -> None:
        runtime, project = self._runtime, self._runtime.project
        recorder = Recorder(runtime)
        async with AsyncExitStack() as opened, asyncio.TaskGroup() as tasks:
            providers = []
            for name in project.settings.channels[self._lane.channel].providers:
                settings = project.provider(name)
                providers.append(provider_classes()[settings.kind](name, settings, runtime.keyring))
                opened.push_async_callback(providers[-1].close)
            consuming = tasks.create_task(
                runtime.patiently(self._consume, even_if_stopping=True, endless=True)
            )
            recording = tasks.create_task(recorder.run())
            sending = tasks.create_task(
                until_stopped(Sender(runtime, self._backlog, providers, recorder).run())
            )
            await runtime.stopping.wait()
            # The connection stays until the last outcome is recorded, so that its envelope can be acked.
            self._backlog.close()
            await sending
            recorder.close()
            await recording
            consuming.cancel()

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
                    await queue.consume(self._receive)
                log.info("consuming", queue=queue.name)
                await lost.wait()
            finally:
                await close_quietly(connection.close())
                self._backlog.clear()
        raise Unreachable("RabbitMQ", "the connection or the queue was lost")

    async def _receive(self, message: AbstractIncomingMessage) -> None:
        try:
            self._backlog.add(jobs_of(_ENVELOPE.decode(message.body), message))
        except (msgspec.MsgspecError, ValueError, RecursionError):
            # If it was ours, its rows are still queued in the trail, and the sweeper publishes them again.
            log.error("envelope_unreadable", routing_key=message.routing_key, bytes=len(message.body))
            await message.ack()
