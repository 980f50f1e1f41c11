"""Feeds the router from a Faust app, for streams that are joined or windowed first. Needs the `faust` extra.

Faust owns the consumer group and the tables. It commits an offset only when all before it are durably routed.
"""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import faust
import mode
import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from faust.exceptions import FaustError
from faust.types import TP, AgentT, AppT, ConsumerT, Message, StreamT
from faust.types.auth import CredentialsT

from ..config.environment import Environment, read_environment
from ..config.load import load_project
from ..config.settings import Source
from ..delivery.providers import provider_kinds
from ..router.arrival import Arrival
from ..router.decode import Record
from ..router.router import Router
from ..schema.event import Rejected, parse_json
from ..schema.ids import digest
from ..schema.states import EventReason
from ..store.kafka import reaching_kafka
from ..store.migrations import require_migrated
from ..store.runtime import Runtime
from ..store.sources import register
from ..telemetry.logs import configure_logs, locate, log
from .reload import watch_files

__all__ = ["PostbellApp", "Record", "Transform"]

Events = Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]] | None
Transform = Callable[[Any, Record], Events]  # of a record's JSON value, and the record

_LONGEST_POLL_INTERVAL = 2_000_000.0  # seconds; Kafka counts milliseconds in 32 bits


class PostbellApp(faust.App):
    """A Faust app on the project and the servers that the POSTBELL_* variables name."""

    def __init__(self, name: str, *, config: Path | str | None = None, **settings: Any) -> None:
        """`settings` are Faust's, and override those chosen here."""
        self._environment = environment = read_environment()
        self._project = load_project(
            Path(config or os.environ.get("POSTBELL_CONFIG") or "postbell.yaml"), provider_kinds()
        )
        configure_logs(environment.log_level, environment.log_format)
        session = self._project.settings.router.session_timeout
        chosen: dict[str, Any] = {
            "broker": [f"kafka://{server}" for server in environment.kafka_url.split(",")],
            "broker_credentials": _credentials(environment),
            "broker_session_timeout": session,
            "broker_request_timeout": max(90.0, session),
            "broker_heartbeat_interval": min(1.0, session / 3),
            "broker_commit_interval": 1.0,
            "consumer_metadata_max_age_ms": 2000,  # how soon a new topic or partition is noticed
            # Faust stops polling while its buffer is full, and hangs for good once this has passed.
            "broker_max_poll_interval": _LONGEST_POLL_INTERVAL,
            # What is unrouted is read again by its next owner, so an outage need not hold up a rebalance.
            "stream_wait_empty": False,
            "topic_disable_leader": True,
            "web_bind": "127.0.0.1",
        }
        self._forwarded: set[str] = set()
        self._routed: dict[TP, Message] = {}  # the last of each partition
        super().__init__(f"{self._project.settings.namespace}.faust.{name}", **chosen | settings)
        # The worker command overwrites the setting itself.
        self.boot_strategy.enable_web = bool(settings.get("web_enabled"))

    def forward(self, topic: str, transform: Transform | None = None, **keys: Any) -> AgentT[Any]:
        """Add an agent that routes each record of a topic, or the events that `transform` makes of it.

        `keys` are those of a source in postbell.yaml, such as `start`.
        """
        known = None if keys else self._project.sources.get(topic)
        source = known or Source.model_validate({"topic": topic, **keys})

        self._forwarded.add(topic)

        async def agent(stream: Any) -> None:
            async with Runtime(self._project, self._environment) as runtime:
                await _Forwarder(self, runtime, source, transform, self._routed).run(stream)

        # Raw, because Faust skips what it cannot decode.
        channel = self.topic(
            topic, key_serializer="raw", value_serializer="raw", allow_empty=True, acks=False
        )
        # An agent that is restarted in place would go on without what it held.
        add = self.agent(channel, name=f"postbell.{topic}", supervisor_strategy=mode.CrashingSupervisor)
        return add(agent)

    def _new_consumer(self) -> ConsumerT:
        """A forwarded topic's offsets are ours to name. Faust acks what it skips in a rebalance, stalls at
        what it drops, and never repeats a commit that failed.
        """
        consumer: Any = super()._new_consumer()
        by_acks = consumer._filter_committable_offsets

        def committable(partitions: Iterable[TP]) -> dict[TP, int]:
            acked = {key: at for key, at in by_acks(partitions).items() if key.topic not in self._forwarded}
            generation = self.consumer_generation_id  # another owner may have got further since an older one
            current = (last for last in self._routed.values() if last.generation_id == generation)
            return acked | {last.tp: last.offset + 1 for last in current}

        consumer._filter_committable_offsets = committable
        return cast("ConsumerT", consumer)


def _credentials(environment: Environment) -> CredentialsT | None:
    tls = environment.kafka_tls_context()
    if environment.kafka_password:
        return faust.SASLCredentials(
            username=environment.kafka_username,
            password=environment.kafka_password.get_secret_value(),
            mechanism=environment.kafka_mechanism,
            ssl_context=tls,
        )
    return faust.SSLCredentials(tls) if tls else None


@dataclass(slots=True)
class _Step:
    """What must be in the trail before one of Faust's messages may be committed."""

    message: Message
    records: list[Record] = field(default_factory=list)
    rejected: list[Arrival] = field(default_factory=list)


class _Forwarder:
    def __init__(
        self,
        app: AppT,
        runtime: Runtime,
        source: Source,
        transform: Transform | None,
        routed: dict[TP, Message],
    ) -> None:
        self._app = app
        self._routed = routed
        self._runtime = runtime
        self._source = source
        self._transform = transform
        self._router = Router(runtime)
        self._steps: asyncio.Queue[_Step] = asyncio.Queue(runtime.project.settings.router.batch)

    async def run(self, stream: StreamT[Any]) -> None:
        runtime = self._runtime
        await runtime.patiently(lambda: require_migrated(runtime.database))
        start = await runtime.patiently(lambda: register(runtime, self._source))
        async with AsyncExitStack() as stack:
            connect = partial(runtime.kafka.consumer, group_id=self._app.conf.id, fetch_max_wait_ms=100)
            consumer = await runtime.patiently(lambda: stack.enter_async_context(connect()))
            committed = _CommittedRecords(self._app, runtime, consumer)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            helpers = [tasks.create_task(self._route()), tasks.create_task(watch_files(runtime))]
            async for event in stream.events():
                step = _Step(event.message)
                for record in await committed.through(event.message):
                    if not start.is_history(record.partition, record.offset, record.timestamp):
                        await self._add(step, record)
                await self._steps.put(step)
            for task in helpers:
                task.cancel()

    async def _add(self, step: _Step, record: Record) -> None:
        try:
            step.records += await self._derive(self._transform, record) if self._transform else [record]
        except Rejected as rejection:
            step.rejected.append(Arrival.rejected(record, rejection))
        except FaustError:
            raise  # a table that is set up wrongly is not this record's fault
        except Exception as error:
            log.error("transform_failed", topic=record.topic, offset=record.offset, error=locate(error))
            step.rejected.append(
                Arrival.rejected(record, Rejected(EventReason.INTERNAL_ERROR, locate(error)))
            )

    async def _derive(self, transform: Transform, record: Record) -> list[Record]:
        record = await self._runtime.patiently(partial(self._router.unframed, record))
        made = transform(parse_json(record.value), record)
        events = [event async for event in made] if isinstance(made, AsyncIterable) else made or ()
        # A CloudEvent's headers describe the record, and would be taken for the derived event's own.
        headers = [("traceparent", trace.encode())] if (trace := record.traceparent()) else []
        derived = []
        for index, event in enumerate(events):
            fields = dict(event)
            if fields.get("id") in (None, ""):
                fields["id"] = digest(self._app.conf.id, *record.position(), str(index))
            derived.append(
                msgspec.structs.replace(record, value=msgspec.json.encode(fields), headers=headers)
            )
        return derived

    async def _route(self) -> None:
        router, steps = self._router, self._steps
        # A transform's events have Postbell's own shape, whatever the topic's is.
        source = Source(topic=self._source.topic) if self._transform else self._source
        while True:
            batch = [await steps.get()]
            batch += [steps.get_nowait() for _ in range(steps.qsize())]
            if records := [record for step in batch for record in step.records]:
                await router.route(records, source)
            if rejected := [arrival for step in batch for arrival in step.rejected]:
                await router.route_arrivals(rejected)
            self._routed |= {step.message.tp: step.message for step in batch}


class _CommittedRecords:
    """Reads the records themselves, in step with Faust, whose own view of a partition cannot be relied on.

    Faust delivers aborted transactions, and in a rebalance it can drop records and then commit past them.
    This consumer starts at the group's offsets, but never joins the group or commits.
    """

    def __init__(self, app: AppT, runtime: Runtime, consumer: AIOKafkaConsumer) -> None:
        self._app = app
        self._patiently = runtime.patiently
        self._consumer = consumer
        self._generation: int | None = None
        self._ahead: defaultdict[TopicPartition, deque[Record]] = defaultdict(deque)

    async def through(self, message: Message) -> list[Record]:
        """The committed records of the message's partition, up to and with it, that were not yet returned."""
        partition = TopicPartition(message.topic, message.partition)
        if message.generation_id != self._generation or partition not in self._consumer.assignment():
            owned = {TopicPartition(*one) for one in self._app.consumer.assignment()} | {partition}
            self._consumer.assign([one for one in owned if one.topic == message.topic])
            self._generation = message.generation_id
            self._ahead.clear()
        ahead = self._ahead[partition]
        while not (ahead and ahead[-1].offset >= message.offset):
            if not await self._patiently(partial(self._fetch, partition, message.offset)):
                break
        records = []
        while ahead and ahead[0].offset <= message.offset:
            records.append(ahead.popleft())
        return records

    async def _fetch(self, partition: TopicPartition, offset: int) -> bool:
        """False once the offset is passed. An open transaction holds the position until it ends."""
        async with reaching_kafka():
            if await self._consumer.position(partition) > offset:
                return False
            polled = await self._consumer.getmany(partition, timeout_ms=100)
        self._ahead[partition] += map(Record.from_kafka, polled.get(partition, ()))
        return True
