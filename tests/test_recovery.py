"""What a server has lost is made good, and puts no more in doubt than it must."""

import time

from msgspec.structs import replace

from bench.chaos.rig import spawn_sabotaged
from postbell.cli.serve import Roles
from postbell.delivery.suspects import Step, resolve
from postbell.schema.notification import Call, Verdict
from postbell.schema.states import Outcome, State
from postbell.store.broker import lanes_of
from postbell.store.ledger import Claim, Reading
from postbell.store.trail import Progress

from .harness import eventually, free_port, note, shipped
from .test_crashes import assert_all_sent_and_repeats_explained


async def backlog(shop, count, **worker):
    shop.configure(worker={"concurrency": 5} | worker, providers={"sendgrid": {"timeout": "1s"}})
    await shop.open()
    await shop.add_people(count)
    await shop.queue_without_workers(*(shipped(f"e{n}", user=f"u{n}") for n in range(count)))


async def test_recover_rebuilds_lost_queues_critical_first_and_skips_what_was_sent(shop):
    for tier in ("marketing", "critical", "transactional"):
        shop.add_rule(tier, tier, priority=tier)
    shop.configure(providers={"sendgrid": {"timeout": "1s"}})
    await shop.start()
    await shop.emit(note("sent", kind="critical"))
    await shop.settled(1)
    await shop.stop()
    await shop.queue_without_workers(
        *(note(tier, kind=tier) for tier in ("marketing", "critical", "transactional"))
    )
    await shop.routed(4)
    await shop.delete_queues(*lanes_of(shop.runtime.project))

    assert "Queued 3 notifications again" in await shop.cli("recover")
    order = shop.sql(
        "SELECT priority FROM audit.changes c JOIN audit.notifications USING (notification_id)"
        " WHERE c.reason = 'recovered' ORDER BY changed_at"
    )
    assert [row["priority"] for row in order] == ["critical", "transactional", "marketing"]

    await shop.cli("recover")  # a second copy of each does no harm
    await shop.start()
    assert {fate[2] for fate in await shop.settled(4)} == {"sent"}
    assert await shop.simulator.count("sendgrid") == 4


async def test_a_graceful_stop_leaves_nothing_in_doubt_even_if_redis_is_then_emptied(shop):
    await backlog(shop, 150)
    await shop.simulator.behave("sendgrid", latency=0.3)
    await shop.start(Roles(worker=True))
    await shop.simulator.reaches("sendgrid", 1)
    await shop.stop()
    assert shop.count("delivery_state = 'queued'") > 0

    await shop.empty_redis()
    await shop.simulator.heal()
    await shop.start()
    calls, unknowns = await assert_all_sent_and_repeats_explained(shop, 150)
    assert (max(calls.values()), unknowns) == (1, {})


async def test_a_crash_on_a_backlog_older_than_the_ledger_puts_only_its_calls_in_doubt(shop):
    await backlog(shop, 150)
    await shop.empty_redis()
    await shop.simulator.behave("sendgrid", latency=0.3)
    worker = shop.spawn("worker", "--channel", "email")
    await shop.simulator.reaches("sendgrid", 6)
    worker.kill()

    await shop.simulator.heal()
    await shop.start()
    _, unknowns = await assert_all_sent_and_repeats_explained(shop, 150)
    assert sum(unknowns.values()) <= 5


def test_an_original_waits_for_its_replayed_twin_whose_claim_may_have_been_lost():
    fresh_ledger = Reading("100.0", 101.0, [])

    def step(has_twin):
        return resolve(1, None, Progress(State.QUEUED, None, 1, None, 999, False, has_twin), fresh_ledger, 30)

    assert (step(False), step(True)) == (Step.SEND, Verdict(State.QUEUED, due_at=130.0))


async def test_a_claim_that_redis_carried_out_late_does_not_lock_its_owner_out(shop):
    await shop.open()
    (notification,) = await shop.queue_without_workers(shipped("e1"))
    ledger = shop.runtime.ledger
    epoch = (await ledger.read()).epoch
    found = [
        (await ledger.claim(epoch, "sendgrid", 30, [(notification, owner)])).entries[0]
        for owner in ("first", "first", "second")
    ]
    assert list(map(bool, found)) == [False, False, True]


async def test_a_call_is_claimed_once_in_a_batch_of_any_size_and_across_the_ledgers_periods(
    shop, monkeypatch
):
    await shop.open()
    (first,) = await shop.queue_without_workers(shipped("e1"))
    many = [replace(first, attempt=attempt) for attempt in range(1, 5001)]
    ledger = shop.runtime.ledger

    async def granted(notifications, owner):
        claims = [(one, f"{owner}{index}") for index, one in enumerate(notifications)]
        reading = await ledger.claim(ledger.epoch, "sendgrid", 30, claims)
        return reading.entries.count(None), reading.now

    monkeypatch.setattr("postbell.store.ledger.LIFETIME", 5)
    await ledger.read()
    count, claimed_at = await granted([*many, first], "a")
    assert count == 5000
    await eventually(lambda: time.time() // 5 > claimed_at // 5)
    assert (await granted(many, "b"))[0] == 0
    await ledger.release([(many[0], "a0"), (many[1], "b1")])
    await ledger.retire([(many[2], Call(Outcome.ACCEPTED, "sendgrid", 0))])
    assert [type(entry) for entry in (await ledger.read(many[:3])).entries] == [type(None), Claim, Call]


async def test_a_message_that_kills_each_worker_ends_dead_and_its_neighbours_are_sent(shop):
    shop.configure(
        providers={"sendgrid": {"timeout": "1s"}}, priorities={"transactional": {"retry": ["0s"] * 9}}
    )
    await shop.open()
    await shop.queue_without_workers(shipped("e1"), shipped("poison"), shipped("e2"))
    await shop.start(Roles(scheduler=True))
    worker = None

    def is_given_up():
        nonlocal worker
        if not worker or worker.poll():
            worker = spawn_sabotaged(shop, ["poison"], "worker", "--channel", "email")
        return shop.count("reason = 'crashed_worker'")

    await eventually(is_given_up, 120)
    assert await shop.settled(3) == [
        ("e1", "email", "sent", None),
        ("e2", "email", "sent", None),
        ("poison", "email", "dead", "crashed_worker"),
    ]


async def test_a_role_tries_each_rabbitmq_node_that_it_is_given(shop):
    await shop.open()
    await shop.start(POSTBELL_AMQP_URL=f"amqp://127.0.0.1:{free_port()}/ {shop.env['POSTBELL_AMQP_URL']}")
    await shop.emit(shipped("e1"))
    assert await shop.settled(1) == [("e1", "email", "sent", None)]
