"""Digests: one message however many routers race, and every member traceable to it."""

import asyncio
import json
import time
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from postbell.cli.serve import Roles
from postbell.config.settings import Source
from postbell.operations import flush
from postbell.operations.replay import replay
from postbell.operations.stopping import add_stop
from postbell.router.decode import Record
from postbell.router.router import Router
from postbell.schema.selection import ReplayRequest, StopRequest

from .harness import eventually, note
from .test_preferences import hours_around_now

LISTING = "{% for item in digest.items %}{{ item.data.title }} {% endfor %}"


def digest_rule(shop, **keys):
    shop.template("many", email={"subject": "{{ digest.count }} notes", "text": LISTING})
    shop.add_rule("notes", "note", digest={"window": "1h", "template": "many"} | keys)


async def listings(shop):
    return [call["text"].split() for call in await shop.simulator.calls()]


async def cancel(shop, event):
    await add_stop(shop.runtime, StopRequest(effect="cancel", event=event), "test")


async def race(shop, events):
    routers = [Router(shop.new_runtime()) for _ in range(2)]
    records = [
        Record(shop.topic, 0, n, time.time(), json.dumps(event).encode()) for n, event in enumerate(events)
    ]
    await asyncio.gather(
        *(router.route([record], Source(topic=shop.topic)) for record in records for router in routers)
    )


async def test_ten_events_at_once_on_two_routers_make_one_message_with_each_of_them_once(shop):
    digest_rule(shop, key="data.thread")
    await shop.start()
    await shop.start(Roles(scheduler=True))
    await race(shop, [*(note(str(n), thread=1) for n in range(10)), note("other", thread=2)])
    shop.fire_timers("digest")
    await shop.settled(11)
    assert sorted(map(sorted, await listings(shop))) == [list("0123456789"), ["other"]]
    rows = shop.sql(
        "SELECT whole.notification_id AS id, count(*) FROM audit.notifications member"
        " JOIN audit.notifications whole ON whole.notification_id = member.digest_id"
        " WHERE member.delivery_state = 'digested' AND whole.delivery_state = 'sent' GROUP BY 1 ORDER BY 2"
    )
    assert [row["count"] for row in rows] == [1, 10]
    story = await shop.cli("why", rows[1]["id"], "--messages")
    assert (story.count(f"digested: into {rows[1]['id']}"), "10 notes" in story) == (10, True)


async def test_no_event_is_lost_or_repeated_when_it_races_with_the_flush(shop):
    shop.configure(channels={"email": {"limits": {"transactional": []}}})
    digest_rule(shop, window="1ms")
    await shop.start()
    await shop.start(Roles(scheduler=True))
    for wave in range(12):
        await race(shop, [note(f"{wave}-{n}") for n in range(5)])
    await shop.settled(60)
    sent = await listings(shop)
    assert len(sent) > 1
    assert sorted(title for titles in sent for title in titles) == sorted(
        f"{wave}-{n}" for wave in range(12) for n in range(5)
    )


async def test_events_held_for_quiet_hours_share_one_digest(shop):
    digest_rule(shop, window="1ms")
    shop.configure(priorities={"transactional": {"quiet_hours": hours_around_now(-60, 120)}})
    await shop.start()
    await shop.add_people(1)
    for number, name in enumerate("ab", start=1):
        await shop.emit(note(name, "u0"))
        await shop.waiting("awaiting_digest", number)
    assert shop.count("due_at > now() + interval '1 hour'", "changes") == 2
    shop.configure(priorities={"transactional": {"quiet_hours": "off"}})
    await shop.reloaded()
    shop.fire_timers("digest")
    await shop.settled(2)
    assert await listings(shop) == [["a", "b"]]


@pytest.mark.parametrize(("cancelled", "expected"), [("A", [["B", "C"]]), ("C", [["A", "B"]]), ("ABC", [])])
@pytest.mark.parametrize("already_queued", [False, True])
async def test_a_cancelled_member_leaves_its_digest_and_the_rest_go(
    shop, cancelled, expected, already_queued
):
    digest_rule(shop)
    await shop.start(Roles(router=True, scheduler=True))
    await shop.emit(*map(note, "ABC"))
    await shop.waiting("awaiting_digest", 3)
    if already_queued:
        shop.fire_timers("digest")
        await eventually(lambda: shop.count("delivery_state = 'queued'"))
    for event in cancelled:
        await cancel(shop, event)
    shop.fire_timers("digest")
    await shop.start(Roles(worker=True))
    await shop.settled(3)
    assert await listings(shop) == expected


async def test_a_recipients_attribute_chooses_between_digest_and_at_once(shop):
    digest_rule(shop, when="recipient.batched")
    await shop.start()
    shop.sql("""UPDATE postbell.recipients SET attributes = '{"batched": true}' WHERE id = '1002'""")
    await shop.emit(*(note(name, user) for user in ("1001", "1002") for name in "ab"))
    await shop.waiting("awaiting_digest", 2)
    shop.fire_timers("digest")
    await shop.settled(4)
    assert sorted((call["to"][:3], call["subject"]) for call in await shop.simulator.calls()) == [
        ("ada", "a"),
        ("ada", "b"),
        ("joe", "2 notes"),
    ]


async def test_a_weekly_preference_joins_every_rules_messages_at_the_recipients_morning(shop):
    shop.add_rule("notes", "note")
    shop.add_rule("alarm", "alarm", priority="critical")
    await shop.start()
    await shop.choose("1001", channels={"email": {"frequency": "weekly"}})
    order = {
        "id": "b",
        "type": "order.shipped",
        "user_id": "1001",
        "channels": ["email"],
        "data": {"order_id": "7"},
    }
    await shop.emit(note("<a>"), order, note("broken", title=None), note("now", kind="alarm"))
    await shop.waiting("awaiting_digest", 3)
    (due_at,) = {
        row["due_at"] for row in shop.sql("SELECT due_at FROM audit.changes WHERE reason = 'awaiting_digest'")
    }
    assert f"{due_at.astimezone(ZoneInfo('America/New_York')):%A %H:%M}" == "Monday 09:00"
    assert shop.notifications()[0]["expires_at"] == due_at + timedelta(days=1)
    await shop.simulator.reaches("sendgrid", 1)
    shop.fire_timers("digest")
    assert ("broken", "email", "dead", "missing_variable") in await shop.settled(4)
    _, joined = await shop.simulator.calls()
    assert joined["subject"] == "<a> (+1)"
    assert joined["text"] == "<a> starts today.\n\nHello Ada O'Neil, order 7 is on its way."
    assert joined["html"].startswith("&lt;a&gt; starts today.\n<hr>\n<p>Hello")


async def test_a_large_digest_lists_some_and_counts_all(shop, monkeypatch):
    monkeypatch.setattr(flush, "MAX_LISTED", 3)
    monkeypatch.setattr(flush, "MAX_MEMBERS", 5)
    digest_rule(shop)
    await shop.start()
    await shop.emit(*map(note, "abcdefg"))
    await shop.waiting("awaiting_digest", 7)
    shop.fire_timers("digest")
    await shop.settled(7)
    assert sorted((call["subject"], call["text"]) for call in await shop.simulator.calls()) == [
        ("2 notes", "f g "),
        ("5 notes", "a b c "),
    ]


async def test_a_digest_with_a_broken_template_can_be_replayed(shop):
    digest_rule(shop, window="500ms")
    shop.template("many", email={"subject": "{{ digest.total }}", "text": LISTING})
    await shop.start()
    await shop.emit(note("a"), note("b"))
    assert sorted(fate[2] for fate in await shop.settled(2)) == ["dead", "digested", "digested"]
    shop.template("many", email={"subject": "{{ digest.count }}", "text": LISTING})
    await shop.reloaded()
    assert (await replay(shop.new_runtime(), ReplayRequest(all=True, dry_run=False))).total == 1
    await shop.settled(2)
    assert await listings(shop) == [["a", "b"]]
