"""Cutover, the stop button, replay and reload."""

import time
from collections import Counter
from datetime import UTC

import pytest

from postbell.operations import stopping
from postbell.operations.preference_import import import_preferences
from postbell.operations.replay import replay
from postbell.operations.stopping import add_stop
from postbell.schema.errors import PostbellError
from postbell.schema.selection import ReplayRequest, StopRequest
from postbell.telemetry import metrics

from .harness import eventually, iso, shipped

LOGIN = {"id": "login", "type": "auth.login_code", "user_id": "1001", "data": {"code": "1"}}


def orders(name, people):
    return [shipped(f"{name}-{n}", user=f"u{n}") for n in people]


def order_template(shop, text):
    shop.template("order_shipped.en", email={"subject": "Shipped", "text": text}, sms={"text": "Shipped"})


async def replayed(shop, **filters):
    return await replay(shop.new_runtime(), ReplayRequest(dry_run=False, **filters))


async def test_the_story_of_going_live(shop):
    # A topic with old events mails nobody.
    shop.change_rule("order-shipped", shadow=True)
    shop.runtime = shop.new_runtime()
    await shop.emit(*orders("old", range(50)))
    await shop.open()
    await shop.add_people(50)
    process = shop.spawn("run", "--port", "0")

    async def reloaded(times):
        await eventually(lambda: process.log.read_text().count('"reloaded"') == times)

    # In shadow the rule writes the trail and sends nothing.
    await shop.emit(*orders("shadow", range(10)))
    await shop.settled(10)
    assert shop.count("reason = 'shadow' AND detail = 'would be sent'") == 10

    # It goes live at a time that the old sender shares.
    switch = int(time.time())
    shop.change_rule("order-shipped", live_from=iso(switch))
    await reloaded(1)
    await shop.emit_at(switch - 0.001, shipped("theirs", user="u9"))
    await shop.emit_at(switch, shipped("ours", user="u10"))
    await shop.settled(12)
    assert [call["to"] for call in await shop.simulator.calls()] == ["u10@example.com"]

    # A broken template is deployed, and paused. Login codes go on.
    order_template(shop, "Order {{ data.order_number }}")
    await reloaded(2)
    await shop.emit(*orders("broken", range(11, 30)))
    await shop.settled(31)
    assert shop.count("reason = 'missing_variable'") == 19
    await shop.cli("pause", "--rule", "order-shipped", "--note", "broken template")
    await shop.emit(*orders("paused", range(30, 50)), LOGIN)
    await eventually(lambda: shop.count("reason = 'paused'") == 20)
    await shop.simulator.reaches("twilio", 1)
    assert "broken template" in await shop.cli("status")

    # It is mended, resumed and replayed.
    order_template(shop, "Order {{ data.order_id }}")
    await reloaded(3)
    await shop.cli("resume", "--rule", "order-shipped")
    await shop.settled(52)
    assert "Would replay 19 notifications" in await shop.cli("replay", "--rule", "order-shipped")
    assert shop.count("reason = 'missing_variable'") == 19
    assert "Replayed 19 notifications" in await shop.cli("replay", "--rule", "order-shipped", "--yes")
    assert "Replayed 0 notifications" in await shop.cli("replay", "--all", "--yes")
    await shop.settled(52)

    received = Counter(call["to"] for call in await shop.simulator.calls("sendgrid"))
    assert received == {f"u{n}@example.com": 1 for n in range(10, 50)}
    assert shop.count(view="events") == 52


async def test_what_failed_in_shadow_is_never_replayed(shop):
    shop.change_rule("order-shipped", shadow=True)
    await shop.start()
    await shop.emit(shipped("1", data={}), shipped("2", user="u0"))
    await shop.settled(2)
    assert [row["detail"].partition(":")[0] for row in shop.notifications() if row["channel"] == "email"] == [
        "would be dead (missing_variable)",
        "would be suppressed (unknown_recipient)",
    ]
    shop.change_rule("order-shipped", shadow=False)
    await shop.add_people(1)
    assert (await replayed(shop, all=True)).total == 0


async def test_a_pause_takes_hold_within_a_second_on_what_is_queued(shop):
    shop.configure(worker={"concurrency": 10})
    await shop.open()
    await shop.add_people(300)
    await shop.queue_without_workers(*orders("e", range(300)))
    await shop.simulator.behave("sendgrid", latency=0.1)
    api = await shop.serve_api()
    await shop.start()
    await shop.simulator.reaches("sendgrid", 10)
    stop = await api("POST /api/stops", {"effect": "pause", "channel": "email"}, expect=201)
    paused_at = time.time()
    await eventually(lambda: not shop.count("delivery_state = 'queued'"))
    assert shop.count("reason = 'paused'") > 100
    assert max(call["at"] for call in await shop.simulator.calls()) < paused_at + 1
    assert await api("GET /api/stops") == [stop]

    await shop.simulator.heal()
    await api(f"DELETE /api/stops/{stop['stop_id']}")
    assert {fate[2] for fate in await shop.settled(300)} == {"sent"}
    assert await shop.simulator.count("sendgrid") == 300


async def test_a_cancel_covers_the_queued_the_waiting_and_what_is_still_in_kafka_but_not_later_events(
    shop, monkeypatch
):
    monkeypatch.setattr(stopping, "_PAGE", 2)
    later = iso(time.time() + 3600)
    waiting = [shipped(f"waiting-{n}", scheduled_at=later) for n in range(5)]
    await shop.queue_without_workers(shipped("queued"), *waiting, shipped("other", source="crm"))
    await shop.emit(shipped("unread"))
    await shop.cli("cancel", "--source", "default")
    await shop.emit(shipped("later"))
    await shop.start()
    fates = await shop.settled(9)
    assert [fate[0] for fate in fates if fate[2] == "sent"] == ["later", "other"]
    assert sum(fate[2] == "cancelled" for fate in fates) >= 7
    assert (await replayed(shop, all=True)).total == 0


async def test_a_stop_can_cover_a_range_of_event_times(shop):
    await shop.start()
    now = int(time.time())
    await add_stop(
        shop.runtime, StopRequest(effect="cancel", since=iso(now - 200), until=iso(now - 100)), "test"
    )
    for age in (250, 150, 50):
        await shop.emit_at(now - age, shipped(f"{age:03}"))
    assert [fate[2] for fate in await shop.settled(3)] == ["sent", "cancelled", "sent"]


async def test_a_stop_must_be_deliberate_and_spelt_right(shop):
    await shop.open()
    assert "give a filter, or --all" in await shop.cli("pause", fails=True)
    assert "did you mean order-shipped?" in await shop.cli("pause", "--rule", "order_shiped", fails=True)
    assert "urgent messages, of: login-code" in await shop.cli("pause", "--channel", "sms")
    assert "Still in force" in await shop.cli("resume", "--rule", "sale", fails=True)


async def test_a_ceiling_holds_a_rules_excess_raises_an_alert_and_spares_other_rules(shop):
    shop.change_rule("order-shipped", ceiling="5/2s")
    await shop.start()
    await shop.add_people(8)
    held_before = metrics.CEILING_HOLDS.labels("order-shipped")._value.get()
    await shop.emit(*orders("e", range(8)), LOGIN)
    assert {fate[2] for fate in await shop.settled(9)} == {"sent"}
    assert (
        len(shop.sql("SELECT DISTINCT notification_id FROM audit.changes WHERE reason = 'rule_ceiling'")) == 3
    )
    assert metrics.CEILING_HOLDS.labels("order-shipped")._value.get() >= held_before + 3
    assert [call["provider"] for call in await shop.simulator.calls()][-3:] == ["sendgrid"] * 3


async def test_a_replay_sends_only_those_who_were_missed(shop):
    shop.configure(
        priorities={"transactional": {"retry": ["0s"]}},
        providers={"sendgrid": {"breaker": {"failures": 999}}},
    )
    await shop.start()
    await shop.add_people(68)
    await shop.simulator.behave("sendgrid", status=500, after=45)
    await shop.emit(*orders("e", range(68)))
    assert Counter(fate[2] for fate in await shop.settled(68)) == {"sent": 45, "dead": 23}
    await shop.simulator.heal()
    assert (await replayed(shop, provider="twilio")).total == 0
    assert (await replayed(shop, provider="sendgrid", reason="attempts_exhausted")).total == 23
    assert Counter(fate[2] for fate in await shop.settled(68)) == {"sent": 68}
    assert sorted(Counter(call["to"] for call in await shop.simulator.accepted()).values()) == [1] * 68


async def test_a_replay_leaves_out_what_may_have_arrived_unless_asked(shop):
    shop.configure(priorities={"transactional": {"retry": ["1h"], "expires_in": "3s"}})
    await shop.start()
    await shop.simulator.behave("sendgrid", drop=True, times=1)
    await shop.emit(shipped("1"))
    assert await shop.settled(1) == [("1", "email", "expired", "expired")]
    assert (await replayed(shop, all=True)).skipped == {"an earlier call may have gone through": 1}
    assert (await replayed(shop, all=True, include_uncertain=True)).total == 1
    assert await shop.settled(1) == [("1", "email", "sent", None)]


async def test_a_replay_revives_the_expired_and_the_newly_known_but_no_stale_secret(shop):
    await shop.start()
    two_days_ago = time.time() - 48 * 3600
    await shop.emit_at(two_days_ago, shipped("expired"))
    await shop.emit_at(two_days_ago, LOGIN)
    await shop.emit(shipped("own deadline", expires_at=iso(two_days_ago)), *orders("unknown", range(2)))
    await shop.settled(5)
    await shop.add_people(1)
    assert (await replayed(shop, until=iso(two_days_ago + 1), channel="email")).total == 1
    assert (await replayed(shop, all=True)).total == 1
    assert [fate[2] for fate in await shop.settled(5)] == ["sent", "expired", "expired", "sent", "suppressed"]


async def test_a_mended_rule_reaches_the_recipients_that_its_error_hid(shop):
    shop.add_rule("team", "team", to="data.nested.members")
    await shop.start()
    await shop.emit(
        {"id": "1", "type": "team", "user_id": "1001", "data": {"title": "x", "members": [1002, 1003]}}
    )
    assert await shop.settled(1) == [("1", "email", "dead", "rule_error")]
    shop.change_rule("team", to="data.members")
    await shop.reloaded()
    assert (await replayed(shop, reason="rule_error")).total == 2
    assert (await replayed(shop, all=True)).total == 0
    assert [fate[2:] for fate in await shop.settled(1)] == [
        ("suppressed", "no_longer_matches"),
        *[("sent", None)] * 2,
    ]


async def test_rejected_and_unmatched_events_replay_under_todays_configuration_once(shop):
    await shop.start()
    two_days_ago = time.time() - 48 * 3600
    sale = {"user_id": "1001", "data": {"title": "x"}}
    await shop.emit_at(two_days_ago, {"id": "unmatched", "type": "new.thing"} | sale)
    await shop.emit(*[{"id": "rejected", "kind": "new.thing"} | sale] * 2, {"id": "still", "type": "other"})
    await shop.routed(4)
    assert (await replayed(shop, events=True, all=True)).total == 0
    shop.add_rule("new", "new.thing")
    shop.configure(sources=[{"topic": shop.topic, "type": "value.kind or value.type"}])
    await shop.reloaded()

    assert "Would replay 2 events" in await shop.cli("replay", "--events", "--all", "--dry-run")
    assert shop.fates() == []
    assert (await replayed(shop, events=True, rule="new")).total == 2
    assert (await replayed(shop, events=True, all=True)).total == 0
    assert await shop.settled(5) == [
        ("rejected", "email", "sent", None),
        ("unmatched", "email", "sent", None),
    ]
    assert shop.count("outcome = 'routed' AND replayed_at > received_at", "events") == 1
    assert await shop.simulator.count("sendgrid") == 2


async def test_a_bad_edit_leaves_the_old_rules_running(shop):
    await shop.start()
    metrics.CONFIG_STALE.set(0)
    order_template(shop, "{{ unclosed")
    await eventually(lambda: metrics.CONFIG_STALE._value.get())
    metrics.CONFIG_STALE.set(0)
    shop.configure(worker={"concurrency": 7})  # this needs a restart, so nothing beside it is taken up
    order_template(shop, "never live")
    await eventually(lambda: metrics.CONFIG_STALE._value.get())
    await shop.emit(shipped("1"))
    await shop.settled(1)
    assert (await shop.simulator.calls())[0]["subject"] == "Order 1 has shipped"


async def test_old_opt_outs_keep_their_time_and_origin_and_never_undo_a_later_choice(shop):
    await shop.start()
    shop.write("now.csv", "id,email_enabled\n1002,yes\n")
    await shop.cli("recipients", "import", "now.csv")
    shop.write(
        "old.csv",
        "User ID;Channel;Unsubscribed At;Source\n1001;E-Mail;2024-03-01 09:00;footer link\n"
        "1002;email;2024-03-01;call centre\n1003;all;1709280000;\n",
    )
    assert "line 2: changed_at: has no offset" in await shop.cli(
        "preferences", "import", "old.csv", "--opt-outs", fails=True
    )
    for _ in range(2):
        await shop.cli("preferences", "import", "old.csv", "--opt-outs", "--timezone", "Europe/Vienna")
    rows = shop.sql("SELECT * FROM audit.consent WHERE NOT enabled ORDER BY recipient_id")
    assert [(row["changed_at"].astimezone(UTC).isoformat()[:16], row["origin"]) for row in rows] == [
        ("2024-03-01T08:00", "footer link"),
        ("2024-02-29T23:00", "call centre"),
        ("2024-03-01T08:00", "import:old.csv"),
    ]
    await shop.emit(*(shipped(user, user=user) for user in ("1001", "1002", "1003")))
    assert [fate[3] for fate in await shop.settled(3)] == ["opted_out", None, "opted_out"]


async def test_an_ambiguous_preference_is_refused(shop):
    await shop.open()
    for row, cause in (
        ("1,email,no,01/02/2024", "day and month could be either way round"),
        ("1,email,no,2999-01-01", "is in the future"),
        ("1,emial,no,", "did you mean email"),
        ("1,email,,", "enabled: is required"),
    ):
        with pytest.raises(PostbellError, match=cause):
            await import_preferences(
                shop.runtime, shop.write("p.csv", f"id,channel,enabled,changed_at\n{row}\n")
            )
