"""Reads each source with a consumer of its own, so that one topic's backlog never delays another.

A batch spends half of its time waiting for servers, so a few are routed at once: never two of one partition.
"""

import asyncio
import math
import time
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from ..config.settings import ProfileSource, Source
from ..store.kafka import reaching_kafka
from ..store.outage import Stopped, Unreachable, reaching, until_stopped
from ..store.region import LEASE
from ..store.runtime import Runtime
from ..store.sources import Start, mark_read, read_marks, register
from ..telemetry import metrics
from ..telemetry.logs import log
from .decode import Record
from .profiles import apply_profiles
from .router import Router

_Batch = dict[TopicPartition, list[ConsumerRecord]]
_BATCHES_AT_ONCE = 4  # of all topics together, though each may always have one
_COMMIT_EVERY = 0.5  # what is read again after a crash is dropped as a repeat
_PROBE_EVERY = 3.0
_MARK_SLACK = 60.0  # another region's copy of a topic may have its records in a slightly different order


def group_of(runtime: Runtime, topic: str) -> str:
    """Each epoch has its own, since a lost region may have committed past what reached this trail."""
    epoch = runtime.region.epoch if runtime.region else 1
    return f"{runtime.project.settings.namespace}.router.{topic}" + (f".epoch-{epoch}" if epoch > 1 else "")


async def run_router(runtime: Runtime) -> None:
    router = Router(runtime)
    routing: set[asyncio.Task[None]] = set()
    async with asyncio.TaskGroup() as tasks:
        for source in runtime.project.topics.values():
            reader = _Reader(runtime, router, source, routing)
            tasks.create_task(until_stopped(runtime.patiently(reader.run, endless=True)))


class _Reader:
    def __init__(
        self,
        runtime: Runtime,
        router: Router,
        source: Source | ProfileSource,
        routing: set[asyncio.Task[None]],
    ) -> None:
        self._runtime = runtime
        self._router = router
        self._source = source
        self._routing = routing  # shared by all topics
        self._routed: dict[TopicPartition, ConsumerRecord] = {}  # the last of each, until it is committed
        self._in_hand: dict[asyncio.Task[None], _Batch] = {}

    async def run(self) -> None:
        runtime, topic = self._runtime, self._source.topic
        start = await register(runtime, self._source)
        marks = await read_marks(runtime.database, topic) if runtime.region else {}
        settings, group = runtime.project.settings.router, group_of(runtime, topic)
        session_ms = int(settings.session_timeout * 1000)
        async with runtime.kafka.consumer(
            group_id=group,
            max_poll_interval_ms=int(settings.poll_interval * 1000),
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 3),
            metadata_max_age_ms=2000,  # how soon a new topic or partition is noticed
            fetch_max_bytes=8 * 1024 * 1024,
        ) as consumer:
            consumer.subscribe([topic], listener=_SkipHistory(consumer, topic, start, marks))
            watching = asyncio.create_task(self._watch_lag(consumer))
            try:
                committed_at = time.monotonic()
                while not runtime.stopping.is_set():
                    if group != group_of(runtime, topic):
                        raise Unreachable(LEASE, "a new epoch has begun")
                    if batch := await self._poll(consumer):
                        self._begin(batch, start)
                    elif self._in_hand:
                        await self._finish_one()
                    if time.monotonic() - committed_at > _COMMIT_EVERY:
                        await runtime.patiently(lambda: self._commit(consumer))
                        committed_at = time.monotonic()
                while self._in_hand:
                    await self._finish_one()
                await runtime.patiently(lambda: self._commit(consumer))
            finally:
                watching.cancel()
                unfinished, self._in_hand = self._in_hand, {}
                for task in unfinished:
                    task.cancel()
                await asyncio.gather(*unfinished, return_exceptions=True)

    async def _poll(self, consumer: AIOKafkaConsumer) -> _Batch:
        """Beside batches in hand, only what has already come for the other partitions."""
        free = consumer.assignment().difference(*self._in_hand.values()) if self._in_hand else ()
        if self._in_hand and (not free or len(self._routing) >= _BATCHES_AT_ONCE):
            return {}
        batch: _Batch = {}
        # During a rebalance the client ignores its own timeout. No record is taken until it returns.
        with reaching("Kafka", KafkaError), suppress(TimeoutError):
            async with asyncio.timeout(1):
                batch = await consumer.getmany(
                    *free,
                    timeout_ms=0 if free else 250,
                    max_records=self._runtime.project.settings.router.batch,
                )
        return batch

    def _begin(self, batch: _Batch, start: Start) -> None:
        task = asyncio.create_task(self._route(batch, start))
        self._in_hand[task] = batch
        self._routing.add(task)
        task.add_done_callback(self._routing.discard)

    async def _route(self, batch: _Batch, start: Start) -> None:
        records = [Record.from_kafka(message) for messages in batch.values() for message in messages]
        if fresh := [
            one for one in records if not start.is_history(one.partition, one.offset, one.timestamp)
        ]:
            source = self._runtime.project.topics[self._source.topic]
            if isinstance(source, Source):
                await self._router.route(fresh, source)
            else:
                await self._runtime.patiently(
                    lambda: apply_profiles(self._runtime, self._router, fresh, source)
                )

    async def _finish_one(self) -> None:
        done, _ = await asyncio.wait(self._in_hand, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
            self._routed |= {key: messages[-1] for key, messages in self._in_hand.pop(task).items()}

    async def _commit(self, consumer: AIOKafkaConsumer) -> None:
        owned = consumer.assignment()
        if routed := {partition: last for partition, last in self._routed.items() if partition in owned}:
            if self._runtime.region:
                times = {last.partition: Record.from_kafka(last).timestamp for last in routed.values()}
                await mark_read(self._runtime.database, self._source.topic, times)
            async with reaching_kafka():
                with suppress(CommitFailedError, IllegalStateError):  # a rebalance took the partitions
                    await consumer.commit({key: last.offset + 1 for key, last in routed.items()})
        self._routed = {}

    async def _watch_lag(self, consumer: AIOKafkaConsumer) -> None:
        """Apart from routing, which may be blocked. It also notices a dead broker, which a poll does not."""
        with suppress(Stopped):
            while True:
                await asyncio.sleep(_PROBE_EVERY)
                lag = await self._runtime.patiently(lambda: self._lag(consumer))
                metrics.KAFKA_LAG.labels(self._source.topic).set(lag)

    async def _lag(self, consumer: AIOKafkaConsumer) -> int:
        lag = sum(len(messages) for batch in self._in_hand.values() for messages in batch.values())
        async with reaching_kafka():
            if not (owned := list(consumer.assignment())):
                await consumer.topics()
                return lag
            with suppress(IllegalStateError):  # a rebalance took the partitions
                for partition, end in (await consumer.end_offsets(owned)).items():
                    lag += max(0, end - await consumer.position(partition))
        return lag


class _SkipHistory(ConsumerRebalanceListener):  # type: ignore[misc]
    """Saves reading a topic's past. Should this fail, each old record is still dropped by itself."""

    def __init__(self, consumer: AIOKafkaConsumer, topic: str, start: Start, marks: dict[int, float]) -> None:
        self._consumer = consumer
        self._topic = topic
        self._start = start
        self._marks = marks

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        pass

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        consumer, start = self._consumer, self._start
        for partition in assigned:
            moment, latest = start.at, start.first_offset(partition.partition)
            if (resume_at := self._marks.get(partition.partition, 0) - _MARK_SLACK) > moment:
                moment, latest = resume_at, math.inf
            if moment and latest and await consumer.committed(partition) is None:
                end = (await consumer.end_offsets([partition]))[partition]
                found = (await consumer.offsets_for_times({partition: int(moment * 1000)}))[partition]
                consumer.seek(partition, int(min(latest, found.offset if found else end)))
        log.info(
            "partitions_assigned", topic=self._topic, partitions=sorted(one.partition for one in assigned)
        )
