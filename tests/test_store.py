"""The shared mechanisms: migrations, partitions, transitions and timers."""

import asyncio
import re
import time
from pathlib import Path

import msgspec
import pytest
import redis

from postbell.cli.serve import Roles
from postbell.config.units import DAY
from postbell.schema.notification import GO, Call, Move, Verdict
from postbell.schema.states import EventReason, Outcome, Reason, State
from postbell.store import inbox, migrations, timers
from postbell.store.batcher import Gathering
from postbell.store.migrations import DAYS_AHEAD, apply_migrations, make_partitions
from postbell.store.timers import NewTimer
from postbell.store.transitions import transition

from .harness import eventually, shipped


def partitions(shop):
    return len(shop.sql("SELECT FROM pg_inherits WHERE inhparent = 'postbell.notifications'::regclass"))


async def test_concurrent_migrations_apply_each_file_once(shop):
    runs = await asyncio.gather(*(apply_migrations(shop.new_runtime().database) for _ in range(3)))
    assert sorted(map(bool, runs)) == [False, False, True]


@pytest.mark.parametrize("roles", [Roles(router=True), Roles(scheduler=True)])
async def test_partitions_are_made_ahead_by_the_running_roles(shop, roles, monkeypatch):
    monkeypatch.setattr(migrations, "DAYS_AHEAD", DAYS_AHEAD)  # which the fixture shortens
    await shop.open()
    for row in shop.sql(
        r"SELECT tablename FROM pg_tables WHERE schemaname = 'postbell' AND tablename ~ '_\d{8}$'"
    ):
        shop.sql(f"DROP TABLE postbell.{row['tablename']}")
    await shop.start(roles)
    await shop.emit(shipped("1"))
    await eventually(lambda: partitions(shop) == 8)
    await make_partitions(shop.runtime.database, time.time() + DAY)
    assert partitions(shop) == 9


async def test_only_legal_moves_of_the_current_attempt_count(shop):
    (notification,) = await shop.queue_without_workers(shipped("1"))
    failure = Call(Outcome.UNAVAILABLE, "p", time.time(), 0)
    second = msgspec.structs.replace(notification, attempt=2)
    steps = [
        (Move(notification, Verdict(State.RETRYING, due_at=time.time()), failure), True),
        (Move(notification, Verdict(State.RETRYING, due_at=time.time()), failure), False),  # seen twice
        (Move(notification, Verdict(State.EXPIRED)), False),  # about an earlier attempt
        (Move(second, Verdict(State.DEAD)), True),
        (Move(second, GO), False),  # only a replay revives
        (Move(second, Verdict(State.SENT), Call(Outcome.ACCEPTED, "p", time.time(), 0)), True),  # a fact wins
        (Move(msgspec.structs.replace(notification, attempt=3), GO, replay=True), False),
    ]
    counted = await transition(shop.runtime.database, [move for move, _ in steps])
    assert [id(move) for move in counted] == [id(move) for move, counts in steps if counts]
    assert shop.fates() == [("1", "email", "sent", None)]
    assert shop.attempts() == ["unavailable", "accepted"]


async def test_a_timer_goes_to_one_scheduler_and_returns_if_that_one_dies(shop):
    await shop.open()
    database, keys = shop.runtime.database, [str(n) for n in range(300)]
    await timers.set_timers(database, [NewTimer("test", key, "tier") for key in keys])
    leases = await asyncio.gather(*(timers.lease(database, "tier", 100, 1) for _ in range(4)))
    assert sorted(timer.key for lease in leases for timer in lease) == sorted(keys)

    done, abandoned, reset = [lease for lease in leases if lease]
    await timers.set_timers(database, [NewTimer("test", timer.key, "tier", 3600) for timer in reset])
    for lease in (done, reset):
        await timers.take(database, lease)
    again = await eventually(lambda: timers.lease(database, "tier", 300, 60))
    assert {timer.key for timer in again} == {timer.key for timer in abandoned}
    assert len(shop.sql("SELECT FROM postbell.timers")) == 200


async def test_the_inbox_forgets_only_what_is_past_its_retention(shop):
    await shop.queue_without_workers(shipped("1"))
    shop.sql(
        "INSERT INTO postbell.inbox VALUES (gen_random_uuid(), 'old', %s)",
        int((time.time() - 31 * DAY) * 1000),
    )
    await shop.start(Roles(scheduler=True))
    await eventually(lambda: len(shop.sql("SELECT FROM postbell.inbox")) == 1)
    assert shop.sql("SELECT FROM postbell.inbox WHERE fingerprint = 'old'") == []


def test_every_state_and_reason_is_documented():
    documented = set(re.findall(r"`(\w+)`", (Path(__file__).parents[1] / "docs/audit.md").read_text()))
    assert {*State, *Reason, *EventReason, *Outcome} - documented == set()


async def test_tokens_stay_found_as_their_table_grows_and_all_of_it_expires(shop):
    await shop.open()
    tokens = [inbox.token_of(str(n), "-") for n in range(30_000)]
    for start in range(0, 20_000, 1000):
        await inbox.write_tokens(shop.runtime.redis, 1e9, tokens[start : start + 1000])
    assert await inbox.have_tokens(shop.runtime.redis, 1e9, tokens) == [True] * 20_000 + [False] * 10_000

    with redis.Redis.from_url(shop.env["POSTBELL_REDIS_URL"]) as client:
        keys = list(client.scan_iter(f"{shop.namespace}:tokens:*", 10_000))
        assert all(24 * 3600 - 60 < client.ttl(key) <= 36 * 3600 + 1 for key in keys)
        assert sum(map(client.memory_usage, keys)) < 20_000 * 28


async def test_a_token_outlives_the_table_that_follows_its_own_and_then_goes(shop):
    await shop.open()
    token, written_at = [inbox.token_of("identity", "-")], time.monotonic()
    await inbox.write_tokens(shop.runtime.redis, 1.5, token)

    async def is_gone():
        return await inbox.have_tokens(shop.runtime.redis, 1.5, token) == [False]

    await eventually(is_gone)
    assert time.monotonic() - written_at >= 1


async def test_callers_share_a_batch_and_only_the_culprit_gets_its_error():
    batches = []

    async def handle(items):
        if "bad" in items:
            raise ValueError
        batches.append(items)

    gathering = Gathering(handle)
    assert await asyncio.gather(*map(gathering, "abc")) == [None] * 3
    results = await asyncio.gather(*map(gathering, ("d", "bad")), return_exceptions=True)
    assert (batches, list(map(type, results))) == ([["a", "b", "c"], ["d"]], [type(None), ValueError])
