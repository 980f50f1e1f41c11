"""RabbitMQ: the exchange and queues, and publishing with confirms."""

import asyncio
import uuid
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractExchange, AbstractQueue
from aiormq.exceptions import AMQPError, ChannelInvalidStateError, PublishError

from ..config.project import Project
from .outage import close_quietly, reaching

TIMEOUT = 10.0  # a publish to a queue without a leader would hang for good
TRANSIENT = (AMQPError, ChannelInvalidStateError)
_URGENT = 9  # quorum queues serve priorities of 5 and up first
# Without the limit, a quorum queue silently deletes a message at its 21st delivery.
_QUEUE_ARGUMENTS: dict[str, Any] = {"x-queue-type": "quorum", "x-delivery-limit": -1}


class Lane(NamedTuple):
    """One queue: a channel's messages of the tiers that name one lane."""

    channel: str
    name: str


def lanes_of(project: Project) -> list[Lane]:
    return [
        Lane(channel, lane)
        for channel, settings in project.settings.channels.items()
        if not settings.external
        for lane in project.lanes
    ]


def routing_keys(project: Project, lane: Lane) -> list[str]:
    tiers = project.settings.priorities
    return [f"{lane.channel}.{name}" for name, tier in tiers.items() if tier.lane == lane.name]


async def declare_exchange(channel: AbstractChannel, project: Project) -> AbstractExchange:
    return await channel.declare_exchange(
        project.settings.namespace, aio_pika.ExchangeType.TOPIC, durable=True
    )


async def declare_queue(channel: AbstractChannel, project: Project, lane: Lane) -> AbstractQueue:
    namespace = project.settings.namespace
    queue = await channel.declare_queue(
        f"{namespace}.{lane.channel}.{lane.name}", durable=True, arguments=_QUEUE_ARGUMENTS
    )
    own_keys = routing_keys(project, lane)
    for tier in project.settings.priorities:
        # Unbinding the rest keeps a tier that has changed lanes from reaching both queues.
        key = f"{lane.channel}.{tier}"
        await (queue.bind(namespace, key) if key in own_keys else queue.unbind(namespace, key))
    return queue


class Broker:
    """The publishing connection. Consumers have their own, so that a memory alarm does not stall them."""

    def __init__(self, urls: list[str], project: Project) -> None:
        self._urls = deque(urls)
        self._project = project
        self._lock = asyncio.Lock()
        self._open: tuple[AbstractConnection, AbstractChannel, AbstractExchange] | None = None

    async def connect(self) -> AbstractConnection:
        """After a failure the next try goes to the next node."""
        url = self._urls[0]
        try:
            return await aio_pika.connect(url, timeout=TIMEOUT, heartbeat=10)
        except BaseException:
            if self._urls[0] == url:  # unless another try has moved on already
                self._urls.rotate(-1)
            raise

    async def declare(self) -> dict[Lane, tuple[int, int]]:
        """Make sure of every queue, and return the messages that wait in each and its consumers."""
        async with self._channel() as (channel, _):
            return await self._declare(channel)

    async def ping(self) -> None:
        async with self._channel() as (channel, _):
            await declare_exchange(channel, self._project)

    async def publish(self, routing_key: str, body: bytes, *, urgent: bool) -> bool:
        """Return once the message is safe in a queue, or False if no queue takes the key."""
        async with self._channel() as (channel, exchange):
            for last_try in (False, True):
                message = aio_pika.Message(
                    body,
                    content_type="application/json",
                    delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
                    priority=_URGENT if urgent else 0,
                    message_id=uuid.uuid4().hex,  # a returned message is matched by this
                )
                with suppress(PublishError):
                    await exchange.publish(message, routing_key)
                    return True
                if not last_try:
                    async with self._lock:
                        await self._declare(channel)  # someone may have deleted the queue
        return False

    async def close(self) -> None:
        if opened := self._open:
            self._open = None
            await close_quietly(opened[0].close())

    async def _declare(self, channel: AbstractChannel) -> dict[Lane, tuple[int, int]]:
        depths = {}
        for lane in lanes_of(self._project):
            declared = (await declare_queue(channel, self._project, lane)).declaration_result
            depths[lane] = (declared.message_count or 0, declared.consumer_count or 0)
        return depths

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[tuple[AbstractChannel, AbstractExchange]]:
        opened = None
        try:
            with reaching("RabbitMQ", *TRANSIENT):
                async with asyncio.timeout(TIMEOUT):
                    opened = self._open or await self._reopen()
                    yield opened[1:]
        except Exception:
            if opened is self._open:
                await self.close()
            raise

    async def _reopen(self) -> tuple[AbstractConnection, AbstractChannel, AbstractExchange]:
        async with self._lock:
            if not self._open:
                connection = await self.connect()
                try:
                    channel = await connection.channel(on_return_raises=True)
                    self._open = (connection, channel, await declare_exchange(channel, self._project))
                except BaseException:
                    await close_quietly(connection.close())
                    raise
            return self._open
