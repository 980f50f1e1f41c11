"""Schedules, delays, cancellation and fallback."""

import time
from datetime import timedelta

import pytest

from postbell.cli.serve import Roles

from .harness import eventually, iso, note, shipped

BOTH = {"email": {"subject": "s", "text": "t"}, "sms": {"text": "t"}, "chat": {"text": "t"}}


async def test_a_scheduled_event_goes_at_its_time_with_the_profile_of_that_time(shop):
    shop.change_rule("order-shipped", expires_in="5s")
    await shop.start()
    due = time.time() + 2
    await shop.emit(
        shipped("1", scheduledAt=iso(due)), shipped("2", scheduled_at=iso(due), expires_at=iso(due - 1))
    )
    await shop.routed(2)
    shop.sql("UPDATE postbell.recipients SET email = 'moved@example.com' WHERE id = '1001'")
    shop.fire_timers("send")
    assert [fate[2] for fate in await shop.settled(2)] == ["sent", "expired"]
    (call,) = await shop.simulator.calls()
    assert (call["to"], call["at"] >= due) == ("moved@example.com", True)
    assert shop.notifications()[0]["expires_at"].timestamp() == pytest.approx(due + 5, abs=0.01)


async def test_what_a_removed_rule_had_planned_still_goes(shop):
    shop.add_rule("later", "note", delay="2s")
    await shop.queue_without_workers(note("1"))
    shop.change_rule("later", name="renamed")
    await shop.start()
    assert await shop.settled(1) == [("1", "email", "sent", None)]


def cart_rules(shop, **cancels):
    shop.add_rule("reminder", "cart.abandoned", delay="1h", cancel_key="data.cart")
    shop.configure(
        rules=[*shop.settings["rules"], {"name": "paid", "event": "order.paid", "cancels": cancels}]
    )


async def test_a_rule_cancels_by_key_in_whichever_order_the_events_come(shop):
    cart_rules(shop, event="cart.abandoned", key="data.cart")
    await shop.start()

    def abandoned(cart):
        return note(cart, kind="cart.abandoned", cart=cart)

    def paid(cart):
        return note(f"paid {cart}", kind="order.paid", cart=cart)

    await shop.emit(abandoned("after"), paid("before"), abandoned("unpaid"))
    await shop.routed(3)
    await shop.emit(paid("after"), abandoned("before"), abandoned("together"), paid("together"))
    await eventually(lambda: [fate[2] for fate in shop.fates()] == ["cancelled"] * 3 + ["scheduled"])
    (planned,) = shop.sql(
        "SELECT due_at - changed_at AS wait FROM audit.changes WHERE due_at IS NOT NULL LIMIT 1"
    )
    assert timedelta(minutes=59) < planned["wait"] <= timedelta(hours=1)
    assert shop.count("event_type = 'order.paid' AND outcome = 'routed'", "events") == 3


async def test_a_rule_cancels_a_recipients_earlier_events_even_if_it_overtakes_them(shop):
    cart_rules(shop, event="cart.abandoned")
    await shop.start()
    now = time.time()
    await shop.emit_at(now - 10, note("paid", kind="order.paid"))
    await shop.routed(1)
    for name, user, age in (("earlier", "1001", 20), ("later", "1001", 5), ("someone else", "1002", 20)):
        await shop.emit_at(now - age, note(name, user, "cart.abandoned", cart=name))
    await shop.routed(4)
    assert [fate[2] for fate in shop.fates()] == ["cancelled", "scheduled", "scheduled"]


async def test_the_api_cancels_by_event_key_or_recipient(shop):
    api = await shop.serve_api("send")
    await api("POST /api/cancellations", {"event": "not yet here"}, expect=201)
    await shop.start()
    later = {"scheduled_at": iso(time.time() + 3600)}
    await shop.emit(
        shipped("by event", **later),
        shipped("by key", cancelKey=7, **later),
        shipped("by recipient", user="1002", **later),
        shipped("not yet here"),
        shipped("spared", **later),
    )
    await shop.waiting("scheduled", 4)
    for target in (
        {"event": "by event"},
        {"key": 7},
        {"recipient": "1002"},
        {"event": "spared", "source": "crm"},
    ):
        await api("POST /api/cancellations", target, expect=201)
    await api("POST /api/cancellations", {"rule": "order-shipped"}, expect=422)
    await eventually(lambda: [fate[2] for fate in shop.fates()] == ["cancelled"] * 4 + ["scheduled"])
    assert await shop.simulator.calls() == []


async def with_fallback(shop, fallback, **keys):
    shop.template("both", **BOTH)
    shop.add_rule("code", "note", channels=["chat"], template="both", fallback=fallback, **keys)
    await shop.start()


def fates(shop):
    return {channel: reason or state for _, channel, state, reason in shop.fates()}


async def test_a_fallback_goes_at_once_when_the_step_before_it_fails(shop):
    await with_fallback(shop, [{"channel": "sms", "after": "1h"}, "email"], expires_in="2m")
    await shop.simulator.behave("webhook", status=400)
    await shop.emit(note("1"))
    await shop.settled(1)
    assert fates(shop) == {"chat": "provider_refused", "sms": "sent", "email": "not_needed"}
    sms = shop.notifications()[2]
    assert sms["expires_at"] - sms["sent_at"] <= timedelta(minutes=2)


async def test_a_fallback_skips_the_steps_that_cannot_be_tried(shop):
    await with_fallback(shop, ["sms", "email"])
    await shop.choose("1003", channels={"chat": {"enabled": False}})
    await shop.emit(note("1", "1003"))
    await shop.settled(1)
    assert fates(shop) == {"chat": "opted_out", "sms": "no_address", "email": "sent"}


async def test_a_fallback_goes_when_no_confirmation_comes_in_time_counted_from_the_first_try(shop):
    await with_fallback(shop, {"channel": "sms", "after": "1s"}, delay="1500ms")
    started = time.time()
    await shop.emit(note("1"))
    await shop.settled(1)
    assert fates(shop) == {"chat": "sent", "sms": "sent"}
    assert (await shop.simulator.calls("twilio"))[0]["at"] >= started + 2.49


async def test_a_confirmation_calls_the_fallback_off(shop):
    await with_fallback(shop, {"channel": "sms", "after": "1h"})
    api = await shop.serve_api()
    await shop.emit(note("1"))
    await eventually(lambda: fates(shop) == {"chat": "sent", "sms": "standing_by"})
    chat, sms = (row["notification_id"] for row in shop.notifications())
    await api(f"POST /api/notifications/{sms}/delivered", expect=409)
    await api(f"POST /api/notifications/{chat}/delivered")
    await shop.settled(1)
    assert fates(shop) == {"chat": "delivered", "sms": "not_needed"}
    assert "cancelled (not_needed)" in await shop.cli("why", "1")


async def test_no_fallback_is_forgotten_or_sent_needlessly_under_load(shop):
    shop.configure(channels={"sms": {"limits": {"transactional": []}}})
    await with_fallback(shop, "sms")
    await shop.start(Roles(scheduler=True, worker=True))
    await shop.simulator.behave("webhook", status=400, after=100, latency=0.05)
    for wave in range(10):
        await shop.emit(*(note(f"{wave}-{n}") for n in range(30)))
    await shop.settled(300)
    assert shop.count("reason = 'not_needed'") == 100
    assert shop.count("reason = 'provider_refused'") == await shop.simulator.count("twilio") == 200
