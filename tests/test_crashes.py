"""Processes are killed and servers go away. The simulator's log is the judge."""

import json
from collections import Counter

import pytest

from .harness import eventually, free_port, shipped


async def calls_by_notification(shop):
    return Counter(
        call["body"]["custom_args"]["postbell_id"] for call in await shop.simulator.accepted("sendgrid")
    )


def unknowns_by_notification(shop):
    rows = shop.sql("SELECT notification_id FROM audit.attempts WHERE outcome = 'unknown'")
    return Counter(str(row["notification_id"]) for row in rows)


async def assert_all_sent_and_repeats_explained(shop, count):
    fates = await shop.settled(count, within=120)
    assert shop.count(view="events") == count
    assert Counter(fate[2] for fate in fates) == {"sent": count}
    calls, unknowns = await calls_by_notification(shop), unknowns_by_notification(shop)
    assert set(calls) == {str(row["notification_id"]) for row in shop.notifications()}
    assert {key: number for key, number in calls.items() if number > 1 + unknowns[key]} == {}
    return calls, unknowns


async def test_nothing_is_lost_or_repeated_without_cause_when_routers_and_workers_are_killed(shop):
    waves, wave, slots = 6, 1000, 50
    shop.configure(
        providers={"sendgrid": {"timeout": "2s"}},
        priorities={"transactional": {"retry": ["0s"] * 6}},
        router={"session_timeout": "3s", "batch": 100},
        worker={"concurrency": slots},
    )
    await shop.open()
    await shop.add_people(500)
    await shop.simulator.behave("sendgrid", latency=0.05)
    router, worker = shop.spawn("router"), shop.spawn("worker", "--channel", "email")
    shop.spawn("scheduler")

    def kill(process, *again):
        process.kill()
        process.wait()
        return shop.spawn(*again) if again else None

    for number in range(waves):
        events = [shipped(f"e{n}", user=f"u{n % 500}") for n in range(number * wave, (number + 1) * wave)]
        await shop.emit(*events, *events)
        await shop.routed(number * wave + 1, within=90)
        if number in (0, 3):
            router = kill(router, "router")
        if number == 1:
            second = shop.spawn("router")
            await eventually(lambda second=second: f'"{shop.topic}"' in second.log.read_text())
        if number == 2:
            assert await shop.terminate(second) == 0
        if number in (1, 4):
            await shop.simulator.reaches(
                "sendgrid", await shop.simulator.count("sendgrid") + 1 if number == 4 else wave // 2
            )
            worker = kill(worker, "worker", "--channel", "email")

    _, unknowns = await assert_all_sent_and_repeats_explained(shop, waves * wave)
    assert 0 < sum(unknowns.values()) <= 2 * slots  # the kills hit calls in flight, and no more are in doubt


async def test_sigterm_finishes_the_calls_in_flight(shop):
    shop.configure(worker={"concurrency": 20})
    await shop.open()
    await shop.add_people(60)
    await shop.simulator.behave("sendgrid", latency=1)
    await shop.emit(*(shipped(f"e{n}", user=f"u{n}") for n in range(60)))
    process = shop.spawn("run", "--port", "0")
    await shop.simulator.reaches("sendgrid", 1)
    assert await shop.terminate(process) == 0
    assert 0 < shop.count("delivery_state = 'sent'") == await shop.simulator.count("sendgrid") < 60

    await shop.simulator.heal()
    await shop.start()
    calls, unknowns = await assert_all_sent_and_repeats_explained(shop, 60)
    assert (max(calls.values()), unknowns) == (1, {})


@pytest.mark.parametrize(
    ("name", "server"),
    [("postgres", "PostgreSQL"), ("redis", "Redis"), ("rabbitmq", "RabbitMQ"), ("kafka", "Kafka")],
)
async def test_a_server_that_goes_down_is_waited_for_and_nothing_is_dropped(
    shop, sandbox, request, name, server
):
    if name == "kafka":
        request.getfixturevalue("apache_kafka")
    shop.configure(
        providers={"sendgrid": {"timeout": "2s"}}, worker={"concurrency": 20}, router={"batch": 50}
    )
    await shop.open()
    await shop.add_people(600)
    await shop.simulator.behave("sendgrid", latency=0.05)
    await shop.emit(*(shipped(f"e{n}", user=f"u{n}") for n in range(500)))
    process = shop.spawn("run", "--port", "0")
    await shop.simulator.reaches("sendgrid", 1)

    def is_waiting():
        lines = map(json.loads, process.log.read_text().split("\n")[:-1])
        return any(line["event"] == "waiting_for_server" and line["server"] == server for line in lines)

    sandbox.kill(name)
    try:
        await eventually(is_waiting)
    finally:
        sandbox.start(name)
    shop.reconnect()
    await shop.emit(*(shipped(f"e{n}", user=f"u{n}") for n in range(500, 600)))
    await assert_all_sent_and_repeats_explained(shop, 600)
    assert await shop.terminate(process) == 0
    assert shop.env["POSTBELL_AMQP_URL"].split("@")[0].rpartition(":")[2] not in process.log.read_text()


async def test_a_role_that_is_waiting_for_a_server_stops_when_told_to(shop):
    await shop.open()
    nowhere = f"127.0.0.1:{free_port()}"
    process = shop.spawn(
        "run", "--port", "0", POSTBELL_KAFKA_URL=nowhere, POSTBELL_AMQP_URL=f"amqp://me:hush-hush@{nowhere}/"
    )
    await eventually(lambda: all(server in process.log.read_text() for server in ("Kafka", "RabbitMQ")))
    assert await shop.terminate(process) == 0
    assert "hush-hush" not in process.log.read_text()
