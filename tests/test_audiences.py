"""Whom a rule addresses: lists, topics, people given inline, and profiles that come late."""

import json
import time

import pytest

from postbell.cli.serve import Roles
from postbell.operations import fanout
from postbell.operations.replay import replay
from postbell.operations.stopping import add_stop
from postbell.schema.selection import ReplayRequest, StopRequest
from postbell.store import timers, topics
from postbell.store.kafka import Outgoing

from .harness import eventually, iso, note, shipped


async def addresses(shop):
    return sorted(call["to"] for call in await shop.simulator.calls())


async def thread_of(shop, subscribers):
    shop.add_rule("comment", "note", topic="'thread:' ~ data.thread")
    await shop.open()
    await shop.add_people(subscribers)
    await topics.subscribe(shop.runtime.database, "thread:7", (f"u{n}" for n in range(subscribers)))


async def expanded(shop):
    await eventually(
        lambda: shop.count(view="events") and not shop.sql("SELECT FROM postbell.timers WHERE kind = 'page'"),
        90,
    )


@pytest.mark.parametrize("size", [3, 45])
async def test_a_list_reaches_each_of_its_members_once(shop, monkeypatch, size):
    monkeypatch.setattr(fanout, "PAGE_SIZE", 10)
    shop.add_rule("team", "note", to="data.members|map(attribute='id')", leave_out="event.user_id")
    await shop.start()
    await shop.add_people(size)
    await shop.emit(note("1", user="u0", members=[{"id": f"u{n % size}"} for n in range(2 * size)]))
    await expanded(shop)
    await shop.settled(1)
    assert await addresses(shop) == sorted(f"u{n}@example.com" for n in range(1, size))


async def test_a_topic_reaches_its_subscribers_but_not_the_actor_or_latecomers(shop):
    await thread_of(shop, 3)
    api = await shop.serve_api()
    shop.write("more.csv", "Followers\n\nUser ID\n1001\nghost\n")
    await shop.cli("topics", "subscribe", "thread:7", "more.csv")
    await api("PATCH /api/topics/thread:7/subscribers", {"remove": ["u2"]})
    assert await api("GET /api/topics/thread:7/subscribers?after=ghost") == {"subscribers": ["u0", "u1"]}
    (explained,) = await api("POST /api/explain", note("1", user="u0", thread=7))
    assert [one["recipient_id"] for one in explained["notifications"]] == ["1001", "ghost", "u1"]

    await shop.start(Roles(router=True))
    await shop.emit(note("1", user="u0", thread=7))
    await shop.routed(1)
    await api("PATCH /api/topics/thread:7/subscribers", {"add": [1002]})
    await shop.start()
    await expanded(shop)
    assert [fate[3] for fate in await shop.settled(1)] == [None, "unknown_recipient", None]
    assert await addresses(shop) == ["ada@example.com", "u1@example.com"]


async def test_a_fan_out_does_not_stall_its_partition_and_resumes_without_a_gap_or_a_repeat(
    shop, monkeypatch
):
    monkeypatch.setattr(fanout, "PAGE_SIZE", 100)
    shop.configure(providers={"sendgrid": {"timeout": "1s"}})
    await thread_of(shop, 1000)
    await shop.start(Roles(router=True, worker=True))
    await shop.emit(note("big", thread=7), shipped("next"))
    assert await shop.settled(2) == [("next", "email", "sent", None)]

    # A scheduler dies after it has written a page, and before it has published it.
    async def die(*_, **__):
        raise ConnectionAbortedError

    with monkeypatch.context() as patched:
        patched.setattr(fanout, "dispatch", die)
        with pytest.raises(ConnectionAbortedError):
            await fanout.expand(
                shop.runtime, await timers.lease(shop.runtime.database, "transactional", 1, 0.5)
            )
    assert shop.count("event_source_id = 'big'") == 100
    await shop.start(Roles(scheduler=True))
    await shop.start(Roles(scheduler=True))
    await expanded(shop)
    await shop.settled(2)
    assert await addresses(shop) == sorted(["ada@example.com", *(f"u{n}@example.com" for n in range(1000))])


async def test_a_scheduled_fan_out_that_is_cancelled_half_way_sends_nothing(shop, monkeypatch):
    await thread_of(shop, 10_000)
    await shop.start(Roles(router=True, worker=True))
    await shop.emit(note("1", thread=7) | {"scheduled_at": iso(time.time() + 3600)})
    await shop.routed(1)
    with monkeypatch.context() as patched:
        patched.setattr(fanout, "PAGE_SIZE", 100)
        await fanout.expand(shop.runtime, await timers.lease(shop.runtime.database, "transactional", 1, 60))
    assert shop.count("reason = 'scheduled'") == 100
    await add_stop(shop.runtime, StopRequest(effect="cancel", event="1"), "test")
    await shop.start(Roles(scheduler=True))
    await eventually(lambda: shop.count("delivery_state = 'cancelled'") == 10_000)
    assert await shop.simulator.calls() == []


async def test_a_mended_topic_rule_is_replayed_to_its_whole_audience(shop):
    await thread_of(shop, 3)
    await shop.start()
    await shop.emit(note("1", thread_id=7))
    assert await shop.settled(1) == [("1", "email", "dead", "rule_error")]
    shop.change_rule("comment", topic="'thread:' ~ data.thread_id")
    await shop.reloaded()
    for _ in range(2):
        await replay(shop.new_runtime(), ReplayRequest(all=True, dry_run=False))
    await expanded(shop)
    await shop.settled(1)
    assert await addresses(shop) == [f"u{n}@example.com" for n in range(3)]


async def test_someone_without_a_profile_can_be_given_inline(shop):
    shop.add_rule(
        "signup", "note", to="{'email': data.email}", limits="2/hour", priority="marketing", delay="100ms"
    )
    await shop.start()
    login = {"type": "auth.login_code", "data": {"code": "1"}}
    await shop.emit(
        login | {"id": "new", "recipient": {"phone": "+1 202 555 0199"}},
        login | {"id": "changed", "user_id": "1003", "recipient": {"phone": "+12025550198"}},
        login | {"id": "bad", "recipient": {"phone": "12"}},
        *(note(f"signup-{n}", user=None, email="new@example.com") for n in range(3)),
    )
    fates = await shop.settled(6)
    assert sorted(fate[3] or "" for fate in fates) == ["", "", "", "", "rate_limited", "rule_error"]
    assert await addresses(shop) == ["+12025550198", "+12025550199", "new@example.com", "new@example.com"]
    assert shop.sql("SELECT phone FROM postbell.recipients WHERE id = '1003'") == [{"phone": None}]


async def test_an_event_that_beats_its_profile_waits_briefly_for_it(shop):
    shop.configure(profile_wait="3s")
    shop.add_rule("named", "note", when="recipient.name != 'User 1'")
    await shop.start()
    await shop.emit(*(note(str(n), user=f"u{n}") for n in range(3)))
    await shop.waiting("awaiting_profile", 3)
    await shop.add_people(2)
    assert [fate[3] for fate in await shop.settled(3)] == [None, "no_longer_matches", "unknown_recipient"]
    assert shop.count("reason = 'awaiting_profile'", "changes") == 3


async def test_profiles_come_from_a_topic_and_cannot_undo_an_opt_out(shop):
    topic = f"{shop.namespace}.users"
    shop.configure(profiles=[{"topic": topic, "data": "value.after"}])
    shop.runtime = shop.new_runtime()

    async def publish(*changes):
        bodies = [
            (key.encode(), json.dumps({"after": after}).encode() if after else None) for key, after in changes
        ]
        await shop.runtime.kafka.produce([Outgoing(topic, key, body) for key, body in bodies])

    await publish(("7", {"email": "old@example.com", "name": "Old", "password_hash": "hush"}))
    await shop.open()
    await shop.choose("1001", email_enabled=False)
    await shop.start()
    await publish(
        ("7", {"emailAddress": "new@example.com"}),
        ("1001", {"name": "Ada L.", "email_enabled": True}),
        ("1002", None),
        ("9", {"email": "nonsense"}),
    )
    await shop.routed(1)
    changed = (
        "SELECT FROM postbell.recipients WHERE email = 'new@example.com' OR name = 'Ada L.' OR NOT active"
    )
    await eventually(lambda: len(shop.sql(changed)) == 3)
    await shop.emit(*(shipped(user, user=user) for user in ("1001", "1002", "7")))
    assert [fate[3] for fate in await shop.settled(4)] == ["opted_out", "inactive_recipient", None]
    assert [call["text"] for call in await shop.simulator.calls()] == ["Hello Old, order 7 is on its way."]
    assert shop.count("reason = 'invalid_profile' AND detail LIKE 'email:%'", "events") == 1
    assert "hush" not in str(shop.sql("SELECT * FROM postbell.recipients"))
