"""The faults. Each runs under steady load, and leaves every server up."""

import asyncio
import shutil
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiokafka import TopicPartition

from postbell.config.units import DAY
from postbell.router.consumer import group_of
from postbell.sandbox.sandbox import CLUSTER
from postbell.store.migrations import DAYS_AHEAD
from tests.harness import eventually

from .rig import LEASE, POLL_INTERVAL, Rig
from .saboteur import POISON, STEPS

Fault = Callable[[Rig], Awaitable[None]]
_ROLES = ("router", "scheduler", "worker")
_SERVERS = ("kafka", "rabbitmq", "postgres", "redis")
_SILENCE = 30


async def kill_role(role: str, rig: Rig) -> None:
    await rig.surge()
    rig.pick(role).process.kill()
    await asyncio.sleep(2)


async def kill_at_step(step: str, rig: Rig) -> None:
    calls = rig.random.randint(1, 3 if step.startswith("scheduler") else 10)
    process = await rig.restart(rig.pick(step.split()[0]), f"die:{step}:{calls}")
    await rig.surge()
    await eventually(lambda: process.poll() == -signal.SIGKILL, 120)


async def freeze_role(role: str, rig: Rig) -> None:
    """For longer than a claim's lease, a timer's lease and Kafka's session."""
    await rig.surge()
    process = rig.pick(role).process
    process.send_signal(signal.SIGSTOP)
    rig.strike()
    try:
        await asyncio.sleep(40 if role == "worker" else 20)  # RabbitMQ takes 30 s to miss a worker
    finally:
        process.send_signal(signal.SIGCONT)


async def rolling_restart(rig: Rig) -> None:
    stamp = f"{{{{ event.id }}}} wording {rig.random.randrange(1000)}"
    rig.shop.template("reworded", email={"subject": "s", "text": stamp}, sms={"text": stamp})
    rig.shop.change_rule("order", template="reworded")
    rig.shop.change_rule("reminder", delay="2s")
    for member in rig.members:
        await rig.load.emit(rig.burst // 3)
        await rig.restart(member)


@asynccontextmanager
async def down(rig: Rig, server: str) -> AsyncIterator[None]:
    await asyncio.to_thread(rig.sandbox.kill, server)
    rig.strike()
    try:
        yield
    finally:
        await asyncio.to_thread(rig.sandbox.start, server)


async def kill_server(server: str, rig: Rig, seconds: float = 2) -> None:
    await rig.surge()
    async with down(rig, server):
        await asyncio.sleep(seconds)


async def silence(server: str, rig: Rig) -> None:
    await rig.surge()
    with rig.sandbox.frozen(server):
        rig.strike()
        await asyncio.sleep(_SILENCE)


async def empty_redis(rig: Rig) -> None:
    await rig.surge()
    await rig.shop.empty_redis()
    rig.strike()


async def old_redis_snapshot(rig: Rig) -> None:
    data, snapshot = rig.sandbox.data_of("redis"), rig.shop.directory / f"redis-{time.time()}"
    with rig.sandbox.frozen("redis"):
        shutil.copytree(data, snapshot)
    await rig.surge()
    await rig.surge()
    async with down(rig, "redis"):
        shutil.rmtree(data)
        snapshot.rename(data)


async def rewind(rig: Rig, *, and_empty_redis: bool = False) -> None:
    runtime = rig.shop.runtime
    await rig.surge()
    await asyncio.gather(*map(rig.stop, rig.of("router")))
    for topic in (rig.shop.topic, runtime.project.intake_topic("critical")):
        starts = {TopicPartition(topic, number): 0 for number in await runtime.kafka.end_offsets(topic)}
        async with runtime.kafka.consumer(group_id=group_of(runtime, topic)) as consumer:
            consumer.assign(list(starts))
            await consumer.commit(starts)
    if and_empty_redis:
        await rig.shop.empty_redis()
        rig.strike()
    await asyncio.gather(*map(rig.start, rig.of("router")))


async def restart_around_redis(rig: Rig) -> None:
    """As in a planned upgrade of Redis, with a backlog."""
    await rig.surge()
    await asyncio.gather(*map(rig.stop, rig.of("worker")))
    await rig.shop.empty_redis()
    await asyncio.gather(*map(rig.start, rig.of("worker")))


async def wipe_rabbitmq(rig: Rig) -> None:
    await rig.load.emit(rig.burst)
    await rig.surge()
    async with down(rig, "rabbitmq"):
        shutil.rmtree(rig.sandbox.data_of("rabbitmq"))
    await rig.shop.cli("recover")


async def memory_alarm(rig: Rig) -> None:
    async def set_watermark(share: float) -> None:
        command = (rig.sandbox.program("rabbitmqctl"), "-q", "set_vm_memory_high_watermark", str(share))
        if await (await asyncio.create_subprocess_exec(*command)).wait():
            raise RuntimeError("rabbitmqctl failed")

    await rig.surge()
    await set_watermark(0.00001)
    try:
        await asyncio.sleep(25)  # more than two of the publisher's timeouts
    finally:
        await set_watermark(0.6)


async def poison(rig: Rig) -> None:
    def is_dead() -> int:
        return rig.shop.count(f"event_source_id = '{POISON}' AND reason = 'crashed_worker'")

    rig.sabotage.append("poison")
    await asyncio.gather(*map(rig.restart, rig.of("worker")))
    await rig.load.send([{"id": POISON, "type": "offer", "user_id": "u1"}])
    await rig.surge()
    await eventually(is_dead, 180)
    rig.sabotage.remove("poison")


async def midnight(rig: Rig) -> None:
    """The midnight that ends the last day with a partition, so that the next must be made in time."""
    at = (time.time() // DAY + DAYS_AHEAD + 1) * DAY
    shift = at - time.time() - 15
    await asyncio.gather(*(rig.restart(member, f"calendar:{shift}") for member in rig.of("router")))
    await asyncio.sleep(at - shift - time.time() - 0.5)
    await rig.surge()
    await asyncio.sleep(2)
    await asyncio.gather(*map(rig.restart, rig.of("router")))
    days = rig.shop.sql("SELECT DISTINCT tableoid FROM postbell.notifications")
    if len(days) < 3:
        raise RuntimeError("the load did not span the midnight")


async def kill_each_node(rig: Rig) -> None:
    """One at a time, so that the queues' leader and the node that clients use are among them."""
    nodes = list(CLUSTER[1:])
    rig.random.shuffle(nodes)
    for node in nodes:
        await rig.surge()
        async with down(rig, node):
            routed = len(rig.load.events)
            await asyncio.sleep(LEASE)
            later = f"substr(event_source_id, 3)::int > {routed} AND delivery_state = 'sent'"
            await eventually(lambda later=later: rig.shop.count(later))  # it goes on without the node


FAULTS: dict[str, Fault] = {
    **{f"kill {role}": partial(kill_role, role) for role in _ROLES},
    **{f"kill {step}": partial(kill_at_step, step) for step in STEPS},
    **{f"freeze {role}": partial(freeze_role, role) for role in _ROLES},
    "rolling restart": rolling_restart,
    "stop workers and empty redis": restart_around_redis,
    **{f"kill {server}": partial(kill_server, server) for server in _SERVERS},
    **{f"silence {server}": partial(silence, server) for server in _SERVERS},
    "postgres away past the poll interval": partial(kill_server, "postgres", seconds=POLL_INTERVAL + 10),
    "empty redis": empty_redis,
    "old redis snapshot": old_redis_snapshot,
    "rewind": rewind,
    "rewind and empty redis": partial(rewind, and_empty_redis=True),
    "wipe rabbitmq": wipe_rabbitmq,
    "memory alarm": memory_alarm,
    "poison message": poison,
    "midnight": midnight,
}
