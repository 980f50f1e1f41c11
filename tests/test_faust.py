"""Real Faust workers, each a process, on the sandbox's Kafka."""

import json
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import psycopg
import pytest
import yaml
from aiokafka import AIOKafkaProducer, TopicPartition

from postbell.cli.serve import Roles

from .harness import eventually, shipped

pytestmark = pytest.mark.usefixtures("apache_kafka")

EXAMPLE = Path(__file__).parents[1] / "examples/failed_logins"
APP = """
import os
from faust.transport.utils import DefaultSchedulingStrategy
from postbell.operations.streams import PostbellApp

TOPIC = os.environ["LOGINS_TOPIC"]
{}
app.main()
"""
PLAIN = APP.format("""
app = PostbellApp("test")
app.forward(TOPIC)

@app.on_partitions_assigned.connect
async def report(app, assigned, **_):
    print(f"owns {len(assigned)}", flush=True)
""")
# The scheduler stands in for Faust dropping what it fetched during a rebalance.
LOSSY = APP.format("""
class Lossy(DefaultSchedulingStrategy):
    def iterate(self, records):
        return (pair for pair in super().iterate(records) if b"dropped" not in (pair[1].value or b""))

async def split(value, record):
    for order in value["orders"]:
        yield {"type": "order.shipped", "user_id": "1001", "channels": ["email"], "data": {"order_id": order}}

app = PostbellApp("test", ConsumerScheduler=Lossy)
app.forward(TOPIC, split)
""")
# Its first commit fails as it does in a rebalance, and another agent acks each record at once.
UNLUCKY = APP.format("""
from faust.transport.drivers.aiokafka import Consumer

commit, tries = Consumer._commit, []

async def fail_once(consumer, offsets):
    tries.append(offsets)
    return len(tries) > 1 and await commit(consumer, offsets)

Consumer._commit = fail_once
app = PostbellApp("test")
app.forward(TOPIC)

@app.agent(app.topic(TOPIC, value_serializer="raw"))
async def bystander(stream):
    async for _ in stream:
        pass

@app.timer(1)
async def tick():
    print("tick", flush=True)
""")


@pytest.fixture(autouse=True)
def _quick_to_miss_a_worker(shop):
    shop.configure(sources=[], router={"session_timeout": "3s"})


def spawn(shop, code, **env):
    script = shop.write("agent.py", code)
    logins = {"LOGINS_TOPIC": shop.topic, "LOGINS_PARTITIONS": "2"}
    return shop.spawn("worker", program=(sys.executable, script), **logins | env)


async def registered(shop):
    worker = shop.processes[-1]
    query = "SELECT 1 FROM postbell.sources WHERE topic = %s"
    await eventually(lambda: shop.sql(query, shop.topic) or worker.poll() is not None)
    assert worker.poll() is None, worker.log.read_text()


async def committed(shop, app="test"):
    """The sum of the group's offsets."""
    async with shop.runtime.kafka.consumer(group_id=f"{shop.namespace}.faust.{app}") as consumer:
        return sum([await consumer.committed(TopicPartition(shop.topic, number)) or 0 for number in (0, 1)])


async def all_committed(shop, app="test", markers=0):
    """A transaction ends in a marker, which has an offset but is never acked."""
    end = sum((await shop.runtime.kafka.end_offsets(shop.topic)).values()) - markers

    async def reached():
        return await committed(shop, app) >= end

    await eventually(reached)


@contextmanager
def routing_blocked(shop):
    with psycopg.connect(shop.env["POSTBELL_DATABASE_URL"]) as connection:
        connection.execute("LOCK postbell.inbox")
        yield


def blocked_routers(shop):
    return len(shop.sql("SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'postbell.inbox'::regclass"))


def outcomes(shop):
    rows = shop.sql("SELECT coalesce(reason, outcome::text) AS fate, count(*) FROM audit.events GROUP BY 1")
    return {row["fate"]: row["count"] for row in rows}


async def test_three_failed_logins_in_five_minutes_give_one_alert_even_across_a_crash(shop):
    shutil.copytree(EXAMPLE / "templates", shop.directory / "templates", dirs_exist_ok=True)
    example = yaml.safe_load((EXAMPLE / "postbell.yaml").read_text())
    shop.settings = example | {key: shop.settings[key] for key in ("namespace", "router")}
    shop.configure()
    await shop.start(Roles(worker=True))
    await shop.add_people(7)
    producer = await shop.runtime.kafka.connect_producer()
    began = time.time() - 1800

    async def logins(user, *seconds, kind="auth.login_failed"):
        for second in seconds:
            event = json.dumps({"id": f"{user}@{second}", "type": kind, "user_id": user}).encode()
            await producer.send_and_wait(
                shop.topic, event, user.encode(), timestamp_ms=int((began + second) * 1000)
            )

    async def changes():
        changelog = f"{shop.namespace}.faust.failed-logins-accounts-changelog"
        return sum((await shop.runtime.kafka.end_offsets(changelog)).values())

    await logins("u0", 0, 1, 2)  # history
    worker = spawn(shop, (EXAMPLE / "agent.py").read_text())
    await registered(shop)
    await logins("u1", 0, 100, 300, 310, 320, 330, 600)  # one long burst
    await logins("u2", 0, 200, 400, 600)  # never three in five minutes
    await logins("u3", 0, 1, 2, 900, 901, 902)  # two bursts
    await logins("u4", 0, 1, 1)  # a repeat is not a third failure
    await logins("u4", 2, kind="auth.login_succeeded")
    await logins("u5", 0, 1)
    await all_committed(shop, "failed-logins")

    # The worker dies when its table knows of u6's alert and the trail does not.
    with routing_blocked(shop):
        before = await changes()
        await logins("u6", 0, 1, 2, 3)

        async def table_is_ahead():
            return await changes() == before + 4

        await eventually(table_is_ahead)
        worker.kill()
        worker.wait()
    spawn(shop, (EXAMPLE / "agent.py").read_text())
    await logins("u5", 2)  # the third, of which two are known only to the table
    await logins("u1", 610, 620, 630)
    await all_committed(shop, "failed-logins")

    alerts = ["u1@300", "u3@2", "u3@902", "u5@2", "u6@2"]
    assert await shop.settled(5) == [(alert, "email", "sent", None) for alert in alerts]
    calls = await shop.simulator.accepted("sendgrid")
    assert sorted(call["to"] for call in calls) == [f"{alert[:2]}@example.com" for alert in alerts]
    assert "3 times within 5 minutes" in json.dumps(calls[0])


async def test_a_rebalance_and_a_kill_lose_nothing_and_commit_nothing_unrouted(shop):
    await shop.start(Roles(worker=True))
    await shop.add_people(300)
    events = [shipped(f"e{n}", f"u{n}") for n in range(300)]
    first = spawn(shop, PLAIN)
    await registered(shop)
    await shop.emit(*events[:50], b"not JSON")
    await all_committed(shop)
    assert outcomes(shop) == {"routed": 50, "invalid_json": 1}

    with routing_blocked(shop):
        await shop.emit(*events[50:200])
        await eventually(lambda: blocked_routers(shop) == 1)
        second = spawn(shop, PLAIN)
        await eventually(lambda: "owns 1" in second.log.read_text() and blocked_routers(shop) == 2)
        await shop.emit(*events[200:])
        first.kill()
        await eventually(lambda: "owns 2" in second.log.read_text())
        assert await committed(shop) == 51
    await all_committed(shop)

    assert await shop.settled(301) == sorted((event["id"], "email", "sent", None) for event in events)
    assert await shop.simulator.count("sendgrid") == 300
    sockets = psutil.Process(second.pid).net_connections()
    assert not [one for one in sockets if one.status == psutil.CONN_LISTEN]
    async with shop.runtime.kafka.consumer() as consumer:
        assert not [topic for topic in await consumer.topics() if "leader" in topic]
    assert await shop.terminate(second) == 0


async def test_offsets_follow_routing_whatever_faust_acks_or_fails_to_commit(shop):
    await shop.open()
    worker = spawn(shop, UNLUCKY)
    await registered(shop)
    await shop.emit(shipped("first"))
    await all_committed(shop)
    with routing_blocked(shop):
        await shop.emit(shipped("second"))
        await eventually(lambda: blocked_routers(shop))
        ticks = worker.log.read_text().count("tick")
        await eventually(lambda: worker.log.read_text().count("tick") >= ticks + 2)
        assert await committed(shop) == 1
    await all_committed(shop)
    assert outcomes(shop) == {"routed": 2}


async def test_each_committed_record_ends_in_the_trail_once_over_sasl_and_tls(shop):
    await shop.start(Roles(worker=True))
    secured = {
        "POSTBELL_KAFKA_URL": shop.env["SANDBOX_KAFKA_SASL_TLS_URL"],
        "POSTBELL_KAFKA_USERNAME": shop.env["SANDBOX_KAFKA_USERNAME"],
        "POSTBELL_KAFKA_PASSWORD": shop.env["SANDBOX_KAFKA_PASSWORD"],
        "POSTBELL_KAFKA_MECHANISM": "SCRAM-SHA-512",
        "POSTBELL_KAFKA_CA_FILE": shop.env["SANDBOX_CA_FILE"],
    }
    worker = spawn(shop, LOSSY, **secured)
    await registered(shop)
    async with AIOKafkaProducer(
        bootstrap_servers=shop.env["POSTBELL_KAFKA_URL"], transactional_id=shop.namespace
    ) as producer:

        async def write(*values, end=producer.commit_transaction):
            await producer.begin_transaction()
            for value in values:
                await producer.send_and_wait(shop.topic, value, b"key")
            await end()

        await write(b'{"orders": ["dropped"]}', b'{"orders": ["A", "B"]}', b'{"orders": []}')
        await write(b'{"orders": ["aborted"]}', end=producer.abort_transaction)
        await write(b"\xff", b"{", None, b'{"trips": "the transform"}', b'{"orders": ["C"]}')
        await shop.settled(8)
        expected = {"routed": 4, "invalid_text": 1, "invalid_json": 2, "internal_error": 1}
        assert outcomes(shop) == expected

        # Without the group's offsets, all is read again.
        assert await shop.terminate(worker) == 0
        async with shop.runtime.kafka.consumer(group_id=f"{shop.namespace}.faust.test") as consumer:
            consumer.assign([TopicPartition(shop.topic, number) for number in (0, 1)])
            await consumer.commit(dict.fromkeys(consumer.assignment(), 0))
        await shop.empty_redis()
        spawn(shop, LOSSY, **secured)
        await write(b'{"orders": ["D"]}')
        for _ in range(100):
            await write(b'{"orders": []}')
        await all_committed(shop, markers=1)
        await shop.settled(9)

    assert outcomes(shop) == expected | {"routed": 5}
    calls = await shop.simulator.accepted("sendgrid")
    assert len(calls) == 5
    assert "aborted" not in json.dumps(calls)


async def test_an_outage_of_postgresql_loses_nothing_and_acks_nothing(shop, sandbox):
    await shop.open()
    shop.topic += ".later"  # a topic that is made after the agent started is picked up too
    worker = spawn(shop, PLAIN)
    await eventually(lambda: "owns 0" in worker.log.read_text())
    await shop.runtime.kafka.create_topics([shop.topic], 2)
    await shop.emit(shipped("before"))
    await all_committed(shop)

    sandbox.kill("postgres")
    try:
        await shop.emit(*(shipped(f"during-{n}") for n in range(20)))
        # The line is repeated after 10 s, in which Faust would have committed many times.
        await eventually(lambda: worker.log.read_text().count("waiting_for_server") >= 2)
        assert await committed(shop) == 1
    finally:
        sandbox.start("postgres")
        shop.reconnect()
    await all_committed(shop)
    assert outcomes(shop) == {"routed": 21}


async def test_a_table_that_does_not_fit_the_topic_stops_the_worker_and_rejects_nothing(shop):
    await shop.open()
    worker = spawn(shop, (EXAMPLE / "agent.py").read_text(), LOGINS_PARTITIONS="3")
    await registered(shop)
    await shop.emit({"type": "auth.login_failed", "user_id": "1001"})

    assert await eventually(worker.poll) == 1
    assert "partitions" in worker.log.read_text()
    assert (await committed(shop, "failed-logins"), outcomes(shop)) == (0, {})
