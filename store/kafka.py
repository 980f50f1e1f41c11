"""Kafka clients, and Postbell's own intake topics."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.conn import create_conn
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from ..config.environment import Environment
from ..schema.event import MAX_EVENT_BYTES
from ..telemetry.logs import log
from .outage import Unreachable, close_quietly, reaching

TIMEOUT = 10.0


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes
    headers: tuple[tuple[str, bytes], ...] = ()


@asynccontextmanager
async def reaching_kafka() -> AsyncIterator[None]:
    with reaching("Kafka", KafkaError):
        async with asyncio.timeout(TIMEOUT):
            yield


class Kafka:
    def __init__(self, environment: Environment) -> None:
        tls, password = environment.kafka_tls_context(), environment.kafka_password
        self._options: dict[str, Any] = {
            "security_protocol": ("SASL_" if password else "") + ("SSL" if tls else "PLAINTEXT"),
            "ssl_context": tls,
            "sasl_mechanism": environment.kafka_mechanism,
            "sasl_plain_username": environment.kafka_username,
            "sasl_plain_password": password and password.get_secret_value(),
            "bootstrap_servers": environment.kafka_url.split(","),
            "client_id": "postbell",
            "request_timeout_ms": 10_000,
        }
        self._producer: AIOKafkaProducer | None = None
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def consumer(self, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
        consumer = AIOKafkaConsumer(
            **self._options,
            enable_auto_commit=False,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            **options,
        )
        try:
            await self._connect(consumer.start())
            yield consumer
        finally:
            await close_quietly(consumer.stop())

    async def end_offsets(self, topic: str) -> dict[int, int]:
        """By partition. A topic that does not exist has none, and is not created by asking."""
        async with self.consumer() as consumer, reaching_kafka():
            ends = await consumer.end_offsets(await self._partitions(topic))
            return {partition.partition: offset for partition, offset in ends.items()}

    async def lag(self, topic: str, group: str, first_offset: Callable[[int], float]) -> int:
        """The records that a group has yet to read. Without a commit it starts at `first_offset`."""
        async with self.consumer(group_id=group) as consumer, reaching_kafka():
            partitions = await self._partitions(topic)
            starts, ends = (
                await consumer.beginning_offsets(partitions),
                await consumer.end_offsets(partitions),
            )
            lag = 0.0
            for partition in partitions:
                committed = await consumer.committed(partition)
                position = first_offset(partition.partition) if committed is None else committed
                lag += max(0, ends[partition] - max(position, starts[partition]))
            return int(lag)

    async def _partitions(self, topic: str) -> list[TopicPartition]:
        client = AIOKafkaClient(**self._options)
        try:
            await client.bootstrap()
            numbers = (await client.fetch_all_metadata()).partitions_for_topic(topic) or ()
            return [TopicPartition(topic, number) for number in numbers]
        finally:
            await close_quietly(client.close())

    async def create_topics(self, topics: Iterable[str], partitions: int) -> None:
        """Create those that are missing, with up to three replicas."""
        admin = AIOKafkaAdminClient(**self._options)
        try:
            await self._connect(admin.start())
            async with reaching_kafka():
                missing = set(topics) - set(await admin.list_topics())
                cluster = await admin.describe_cluster()
                brokers = [broker["node_id"] for broker in cluster["brokers"]]
                # A broker that names no controller takes no admin calls, and makes topics on first use.
                if missing and cluster["controller_id"] in brokers:
                    replicas = min(3, len(brokers))
                    answer = await admin.create_topics(
                        [NewTopic(name, partitions, replicas) for name in missing]
                    )
                    for name, code, *_ in answer.topic_errors:
                        if code not in (0, TopicAlreadyExistsError.errno):
                            log.warning("topic_not_created", topic=name, cause=for_code(code).__name__)
        finally:
            await close_quietly(admin.close())

    async def produce(self, records: Iterable[Outgoing]) -> None:
        """Return once Kafka's replicas have them all."""
        producer = await self.connect_producer()
        try:
            async with reaching_kafka():
                confirms = []
                for topic, key, value, headers in records:
                    try:
                        confirms.append(await producer.send(topic, value, key, headers=list(headers)))
                    except UnknownTopicOrPartitionError:
                        raise Unreachable("Kafka", f"it has no topic {topic}") from None
                await asyncio.gather(*confirms)
        except Unreachable:
            if producer is self._producer:
                await self.close()
            raise

    async def ping(self) -> None:
        producer = await self.connect_producer()
        async with reaching_kafka():
            if not await producer.client.force_metadata_update():
                raise Unreachable("Kafka", "no broker answers")

    async def _connect(self, connecting: Awaitable[object]) -> None:
        async with reaching_kafka():
            try:
                await connecting
            except KafkaConnectionError:
                # The client hides whether it was the network, TLS or the password. One bare connection tells.
                options = dict(self._options)
                host, _, port = options.pop("bootstrap_servers")[0].rpartition(":")
                (await create_conn(host.strip("[]"), int(port), **options)).close()
                raise

    async def close(self) -> None:
        if producer := self._producer:
            self._producer = None
            await close_quietly(producer.stop())

    async def connect_producer(self) -> AIOKafkaProducer:
        async with self._lock:
            if not self._producer:
                producer = AIOKafkaProducer(
                    **self._options,
                    enable_idempotence=True,
                    compression_type="lz4",
                    max_batch_size=256 * 1024,
                    max_request_size=4 * MAX_EVENT_BYTES,
                )
                try:
                    await self._connect(producer.start())
                except BaseException:
                    await close_quietly(producer.stop())
                    raise
                self._producer = producer
            return self._producer
