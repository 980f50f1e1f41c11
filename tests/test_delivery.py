"""From the queue to the provider: retries, breakers, the last look and the send ledger."""

import asyncio
import json
import time

import pytest

from postbell.cli.serve import Roles
from postbell.operations import upkeep
from postbell.schema.notification import Call
from postbell.schema.states import Outcome
from postbell.store.dispatch import dispatch
from postbell.store.recipients import Choice, save_choices

from .harness import eventually, free_port, shipped

SENT = [("1", "email", "sent", None)]
SALE = {"type": "promo.x", "data": {"title": "Sale"}}


async def take_and_drop(shop, times=1, queue="email.priority"):
    """What a worker that dies does to a message."""
    async with await shop.runtime.broker.connect() as connection:
        for _ in range(times):
            async with connection.channel() as channel:
                declared = await channel.get_queue(f"{shop.namespace}.{queue}")
                await eventually(lambda declared=declared: declared.get(fail=False))


async def test_a_failed_call_is_retried_at_once_and_then_after_about_a_minute(shop):
    await shop.start()
    await shop.simulator.behave("sendgrid", status=503)
    await shop.emit(shipped("1"))
    await eventually(lambda: len(shop.attempts()) == 2)
    waits = [
        row["wait"].total_seconds()
        for row in shop.sql(
            "SELECT due_at - changed_at AS wait FROM audit.changes WHERE due_at IS NOT NULL ORDER BY 1"
        )
    ]
    assert waits[0] < 5
    assert 48 <= waits[1] <= 77
    assert shop.fates() == [("1", "email", "retrying", "provider_unavailable")]


async def test_a_notification_is_dead_when_its_tiers_retry_list_runs_out(shop):
    shop.configure(priorities={"transactional": {"retry": ["0s", "100ms"]}})
    await shop.start()
    await shop.simulator.behave("sendgrid", status=500)
    await shop.emit(shipped("1"))
    assert await shop.settled(1) == [("1", "email", "dead", "attempts_exhausted")]
    assert shop.attempts() == ["unavailable"] * 3


async def test_a_refusal_is_final(shop):
    await shop.start()
    await shop.simulator.behave("twilio", code=21211)
    await shop.emit(shipped("1", channels=["sms"]))
    assert await shop.settled(1) == [("1", "sms", "failed", "provider_refused")]
    assert shop.notifications()[0]["detail"] == "HTTP 400 code 21211"
    assert await shop.simulator.count("twilio") == 1


async def test_throttling_is_obeyed_and_uses_no_attempt(shop):
    shop.configure(priorities={"transactional": {"retry": []}})
    await shop.start()
    await shop.simulator.behave("twilio", status=429, retry_after=2, times=1)
    await shop.emit(shipped("1", channels=["sms"]))
    assert await shop.settled(1) == [("1", "sms", "sent", None)]
    first, second = await shop.simulator.calls()
    assert second["at"] - first["at"] >= 2


@pytest.mark.parametrize("fault", [{"drop": True}, {"latency": 2}])
async def test_an_unknown_outcome_repeats_transactional_but_not_marketing(shop, fault):
    shop.configure(providers={"sendgrid": {"timeout": "1s"}})
    await shop.start()
    await shop.simulator.behave("sendgrid", times=1, **fault)
    await shop.emit(shipped("1"))
    await shop.settled(1)
    await shop.simulator.behave("sendgrid", times=1, **fault)
    await shop.emit(shipped("2", **SALE))
    assert await shop.settled(2) == [*SENT, ("2", "email", "unknown", "outcome_unknown")]
    assert shop.attempts() == ["unknown", "accepted", "unknown"]


async def test_a_retry_has_the_content_of_the_first_try(shop):
    shop.configure(priorities={"transactional": {"retry": ["0s"]}})
    await shop.start(Roles(router=True, worker=True))
    await shop.simulator.behave("sendgrid", status=503, times=1)
    await shop.emit(shipped("1"))
    await eventually(shop.attempts)
    await shop.stop()
    shop.template("order_shipped.en", email={"subject": "new", "text": "new"}, sms={"text": "new"})
    shop.sql("UPDATE postbell.recipients SET name = 'Renamed'")
    await shop.start()
    assert await shop.settled(1) == SENT
    first, second = await shop.simulator.calls()
    assert first["text"] == second["text"] == "Hello Ada O'Neil, order 1 is on its way."


async def test_a_missing_variable_is_named_and_nothing_half_filled_is_sent(shop):
    await shop.start()
    await shop.emit(shipped("1", data={}), shipped("2", data={"order_id": None}))
    assert [fate[2:] for fate in await shop.settled(2)] == [("dead", "missing_variable")] * 2
    assert {row["detail"] for row in shop.notifications()} == {
        "order_shipped email.subject: data.order_id is missing or null"
    }
    assert await shop.simulator.calls() == []


async def test_an_open_breaker_holds_its_provider_alone_and_then_all_is_sent_once(shop):
    shop.configure(
        providers={"sendgrid": {"breaker": {"failures": 5, "open_for": "1s"}}},
        priorities={"transactional": {"retry": ["500ms"] * 6}},
    )
    await shop.start()
    await shop.start(Roles(worker=True))
    await shop.add_people(40)
    await shop.simulator.behave("sendgrid", status=503)
    await shop.emit(*(shipped(f"a{n}", user=f"u{n}") for n in range(10)))

    async def is_open():
        return (await shop.runtime.breakers.inspect("sendgrid")).is_open

    await eventually(is_open)
    opened, calls = time.monotonic(), await shop.simulator.count("sendgrid")
    await shop.emit(
        *(shipped(f"b{n}", user=f"u{n}") for n in range(10, 40)), shipped("sms", channels=["sms"])
    )
    await eventually(lambda: shop.count("reason = 'breaker_open'") >= 30)
    await eventually(lambda: shop.count("channel = 'sms' AND delivery_state = 'sent'"))
    probes = time.monotonic() - opened + 1
    assert await shop.simulator.count("sendgrid") <= max(calls, 10) + probes

    await shop.simulator.heal()
    assert {fate[2] for fate in await shop.settled(41)} == {"sent"}
    assert sorted(call["to"] for call in await shop.simulator.accepted("sendgrid")) == sorted(
        f"u{n}@example.com" for n in range(40)
    )


async def test_a_retry_goes_to_the_channels_other_provider(shop):
    backup = shop.settings["providers"]["sendgrid"]
    down = backup | {"base_url": f"http://127.0.0.1:{free_port()}"}
    shop.configure(
        providers={"down": down},
        channels={"email": {"providers": ["down", "sendgrid"], "weights": {"down": 1, "sendgrid": 0}}},
        priorities={"transactional": {"retry": ["300ms"] * 3}},
    )
    await shop.start()
    await shop.emit(shipped("1"))
    assert await shop.settled(1) == SENT
    assert shop.attempts() == ["unavailable", "accepted"]
    assert shop.notifications()[0]["provider"] == "sendgrid"


async def test_refusals_do_not_open_the_breaker(shop):
    shop.configure(providers={"sendgrid": {"breaker": {"failures": 2}}})
    await shop.start()
    await shop.simulator.behave("sendgrid", status=400)
    await shop.emit(*(shipped(str(n)) for n in range(10)))
    assert {fate[2] for fate in await shop.settled(10)} == {"failed"}
    assert not (await shop.runtime.breakers.inspect("sendgrid")).is_open


async def test_no_means_no_however_long_the_message_has_waited_in_the_worker(shop):
    shop.configure(worker={"concurrency": 2})  # one slot, beside the one kept for critical
    await shop.queue_without_workers(shipped("1"), shipped("2"))
    await shop.simulator.behave("sendgrid", latency=1.5)
    await shop.start()
    await shop.simulator.reaches("sendgrid", 1)
    await save_choices(shop.runtime.database, [Choice("1001", "enabled", False, "email", origin="test")])
    assert await shop.settled(2) == [*SENT, ("2", "email", "suppressed", "opted_out")]


async def test_what_expires_in_the_queue_is_not_sent(shop):
    shop.change_rule("order-shipped", expires_in="3s")
    (notification,) = await shop.queue_without_workers(shipped("1"))
    await eventually(lambda: time.time() > notification.expires_at)
    await shop.start()
    assert await shop.settled(1) == [("1", "email", "expired", "expired")]


async def test_critical_has_slots_that_a_transactional_backlog_cannot_fill(shop):
    shop.configure(worker={"concurrency": 4})
    shop.add_rule("alarm", "alarm", priority="critical")
    await shop.start()
    await shop.simulator.behave("sendgrid", latency=3, to="ada@example.com")
    await shop.emit(*(shipped(f"t{n}") for n in range(20)))
    await shop.simulator.reaches("sendgrid", 3)
    await shop.emit(shipped("alarm", user="1002", **SALE | {"type": "alarm"}))
    await eventually(lambda: shop.count("delivery_state = 'sent'"))
    assert [fate[0] for fate in shop.fates() if fate[2] == "sent"] == ["alarm"]


async def test_a_worker_serves_only_its_channel_and_lane_and_needs_only_their_credentials(shop):
    await shop.queue_without_workers(shipped("1", channels=["email", "sms"]), shipped("2", **SALE))
    await shop.start(Roles(worker=True, channels=["email"], lanes=["standard"]), TWILIO_AUTH_TOKEN="")
    await eventually(lambda: shop.count("delivery_state = 'sent'"))
    assert [fate[2] for fate in shop.fates()] == ["queued", "queued", "sent"]


async def test_two_workers_with_the_same_message_make_one_call(shop):
    shop.configure(providers={"sendgrid": {"timeout": "1s"}})
    notifications = await shop.queue_without_workers(shipped("1"))
    for _ in range(3):
        await dispatch(shop.runtime, notifications, replayed=False)
    await shop.simulator.behave("sendgrid", latency=0.5)
    await asyncio.gather(shop.start(Roles(worker=True)), shop.start(Roles(worker=True)))
    assert await shop.settled(1) == SENT
    assert await shop.simulator.count("sendgrid") == 1


async def test_an_outcome_in_the_ledger_is_recorded_and_not_sent_again(shop):
    (notification,) = await shop.queue_without_workers(shipped("1"))
    await shop.runtime.ledger.settle([(notification, Call(Outcome.ACCEPTED, "sendgrid", time.time(), 0.1))])
    await save_choices(
        shop.runtime.database, [Choice("1001", "enabled", False, "email", origin="after the call")]
    )
    await take_and_drop(shop)
    await shop.start()
    assert await shop.settled(1) == SENT
    assert await shop.simulator.calls() == []


async def test_a_dead_workers_claim_is_waited_out_and_recorded_as_unknown(shop):
    (notification,) = await shop.queue_without_workers(shipped("1"))
    before = await shop.runtime.ledger.read()
    await shop.runtime.ledger.claim(before.epoch, "sendgrid", 2, [(notification, "dead-worker")])
    await take_and_drop(shop)
    await shop.start()
    assert await shop.settled(1) == SENT
    assert shop.attempts() == ["unknown", "accepted"]
    assert (await shop.simulator.calls())[0]["at"] >= before.now + 2


@pytest.mark.parametrize(
    ("redelivered", "ledger_lost", "attempts"),
    [(True, False, ["accepted"]), (False, True, ["accepted"]), (True, True, ["unknown", "accepted"])],
)
async def test_only_a_redelivery_whose_ledger_was_lost_is_in_doubt(shop, redelivered, ledger_lost, attempts):
    await shop.queue_without_workers(shipped("1"))
    if redelivered:
        await take_and_drop(shop)
    if ledger_lost:
        await shop.empty_redis()
    await shop.start()
    assert await shop.settled(1) == SENT
    assert shop.attempts() == attempts


async def test_a_copy_older_than_the_ledger_is_checked_against_the_trail(shop):
    notifications = await shop.queue_without_workers(shipped("1"))
    await shop.start()
    await shop.settled(1)
    await shop.stop()
    await dispatch(shop.runtime, notifications, replayed=False)
    await shop.empty_redis()
    await shop.start()
    await shop.emit(shipped("2"))
    await shop.settled(2)
    assert await shop.simulator.count("sendgrid") == 2


async def test_a_message_survives_more_deliveries_than_rabbitmqs_default_limit(shop):
    await shop.queue_without_workers(shipped("1"))
    await take_and_drop(shop, times=25)
    await shop.start()
    assert await shop.settled(1) == SENT


async def test_an_unreadable_envelope_holds_up_nothing(shop):
    await shop.start()
    for body in (b"junk", json.dumps({"version": 99}).encode()):
        assert await shop.runtime.broker.publish("email.transactional", body, urgent=False)
    await shop.emit(shipped("1"))
    assert await shop.settled(1) == SENT


async def test_the_sweeper_sends_what_a_deleted_queue_took_with_it(shop, monkeypatch):
    monkeypatch.setattr(upkeep, "ORPHAN_AGE", 0)
    shop.configure(providers={"sendgrid": {"timeout": "500ms"}})
    await shop.queue_without_workers(shipped("1"))
    assert await upkeep.sweep(shop.runtime) == 0  # its message is still in the queue
    await shop.delete_queues(("email", "priority"))
    await shop.start()
    assert await shop.settled(1) == SENT


async def test_a_queue_deleted_under_running_roles_comes_back(shop):
    await shop.start()
    await shop.emit(shipped("1"))
    await shop.settled(1)
    await shop.delete_queues(("email", "priority"))
    await shop.emit(shipped("2"))
    assert [fate[2] for fate in await shop.settled(2)] == ["sent", "sent"]


async def test_webhooks_are_signed(shop):
    url = f"{shop.env['SIMULATOR_URL']}/hooks/signed"
    shop.configure(providers={"team_chat": {"url": url, "secret": "${WEBHOOK_SECRET}"}})
    await shop.start()
    data = {"number": 'R-"1"', "total": 2000, "customer_id": 7}
    await shop.emit({"id": "1", "type": "invoice.overdue", "channels": ["chat"], "data": data})
    assert await shop.settled(1) == [("1", "chat", "sent", None)]
    (call,) = await shop.simulator.accepted("webhook")
    assert call["body"]["text"] == 'Invoice R-"1" of customer 7 is overdue.'
    assert call["headers"]["webhook-id"] == str(shop.notifications()[0]["notification_id"])
    assert (await shop.cli("webhook-secret", "team_chat")).strip() == shop.env["WEBHOOK_SECRET"]
