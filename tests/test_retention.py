"""The old trail moves to the archive and loses nothing; an erasure reaches both."""

import gzip
import json
import time
from unittest.mock import patch

import pytest

from postbell.cli.serve import Roles
from postbell.config.starter import STARTER
from postbell.config.units import DAY
from postbell.operations.audit import retention
from postbell.operations.audit.export import export
from postbell.operations.audit.subject import report_on
from postbell.operations.audit.views import ARCHIVED_IN
from postbell.operations.devices import import_devices
from postbell.router import router
from postbell.store.migrations import make_partitions

from .harness import eventually, iso, note, shipped

AGE = 400 * DAY
COURIER = {
    "id": "courier",
    "type": "courier.near",
    "user_id": "1001",
    "data": {"order_id": "parcel-77", "stops": 2},
}


async def long_ago(shop, *events, unfinished=0):
    """Route and send them with ids, and so in partitions, of 400 days ago. No pass of retention runs yet."""
    await make_partitions(shop.runtime.database, time.time() - AGE)
    before, entry = shop.count(view="events"), router._Entry
    with (
        patch.object(router, "_Entry", lambda runtime, now: entry(runtime, now - AGE)),
        patch.object(retention, "_cutoff", lambda _: retention.date.min),
    ):
        await shop.start()
        await shop.emit(*events)
        await shop.routed(before + len(events))
        await eventually(
            lambda: shop.count("delivery_state IN ('scheduled', 'queued', 'retrying')") == unfinished
        )
        await shop.stop()


async def run_a_pass(shop):
    shop.sql("DELETE FROM postbell.retention_passes")
    await shop.start(Roles(scheduler=True))
    await eventually(lambda: shop.sql("SELECT FROM postbell.retention_passes"))
    await shop.stop()


async def exported(shop):
    runtime = shop.new_runtime()
    found = {}
    for view in ARCHIVED_IN:
        text = b"".join([chunk async for chunk in export(runtime, view, None, None, "jsonl")])
        found[view] = sorted(map(json.loads, text.splitlines()), key=str)
    return found


def everything_stored(shop):
    tables = shop.sql(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'postbell' AND tablename !~ '_[0-9]+$'"
    )
    rows = [shop.sql(f"SELECT t::text FROM postbell.{table['tablename']} t") for table in tables]
    parts = [
        row["content"]
        for row in shop.sql("SELECT content FROM postbell.archive_parts WHERE content IS NOT NULL")
    ]
    parts += [file.read_bytes() for file in shop.directory.glob("archive/*/*")]
    return str(rows) + "".join(gzip.decompress(part).decode() for part in parts)


@pytest.fixture(params=["database", "directory"])
async def archiving(request, shop, monkeypatch):
    monkeypatch.setattr(retention, "_PART", 2)
    if request.param == "directory":
        (shop.directory / "archive").mkdir()
        shop.configure(retention={"archive": "archive"})
    shop.add_rule("welcome", "signup")
    shop.add_rule("tell", "mention", to="data.whom")
    await shop.open()
    await import_devices(shop.runtime, STARTER / "devices.csv")
    return shop


async def test_the_old_trail_is_archived_whole_and_its_partitions_go(archiving):
    shop = archiving
    await shop.choose("1002", sms_enabled=False)
    await long_ago(shop, shipped("old", channels=None), shipped("older", "1002", channels=None), COURIER)
    shop.sql(
        "INSERT INTO postbell.receipts SELECT id, now(), now(), 'p', 'r', 'sent'"
        " FROM postbell.notifications WHERE channel = 'email'"
    )
    before, report = await exported(shop), await report_on(shop.runtime, "ada@example.com", None, None)
    hourly = shop.sql("SELECT sum(count) FROM audit.hourly_notifications")
    assert all(before.values())
    assert await retention.overdue_by(shop.runtime) == 3 * DAY

    await run_a_pass(shop)

    assert [shop.count(view=view) for view in ARCHIVED_IN] == [0] * len(ARCHIVED_IN)
    assert not shop.sql(
        f"SELECT FROM pg_tables WHERE tablename LIKE '%\\_{iso(time.time() - AGE)[:10].replace('-', '')}'"
    )
    assert await retention.overdue_by(shop.runtime) == 0
    assert await exported(shop) == before
    assert shop.sql("SELECT sum(count) FROM audit.hourly_notifications") == hourly
    archived = await report_on(shop.runtime, "ada@example.com", None, None)
    assert [one | {"archived": False} for one in archived["messages"]] == report["messages"]
    assert {one["archived"] for one in archived["messages"]} == {True}
    assert "parcel-77" in everything_stored(shop)

    assert "parts are whole" in await shop.cli("audit", "verify")
    shop.sql("UPDATE postbell.archive_parts SET content = content || 'x'")
    for file in shop.directory.glob("archive/*/*"):
        file.write_bytes(b"x")
    assert "does not match its checksum" in await shop.cli("audit", "verify", fails=True)


async def test_what_is_recent_pending_or_held_stays_online(shop):
    await shop.open()
    later = iso(time.time() + DAY)
    await long_ago(
        shop, shipped("done"), shipped("held", "1002"), shipped("pending", scheduled_at=later), unfinished=1
    )
    await shop.queue_without_workers(shipped("recent"), shipped("done"), shipped("done"), shipped("done"))
    await shop.cli("audit", "hold", "--recipient", "1002", "--note", "case 7")

    def online():
        return {row["event_source_id"] for row in shop.sql("SELECT event_source_id FROM audit.events")}

    await run_a_pass(shop)
    assert online() == {fate[0] for fate in shop.fates()} == {"recent", "held", "pending"}
    assert "Legal hold 1" in await shop.cli("recipients", "erase", "1002", "--yes", fails=True)
    assert shop.sql("SELECT FROM postbell.recipients WHERE id = '1002'")

    await shop.cli("audit", "release", "1")
    await shop.cli("audit", "hold", "--from", "1h", "--note", "case 8")
    await run_a_pass(shop)
    assert "held" in online()
    await shop.cli("audit", "release", "2")
    await run_a_pass(shop)
    assert online() == {"recent", "pending"}


@pytest.mark.parametrize("fault", ["missing directory", "garbled write"])
async def test_nothing_is_deleted_unless_it_was_read_back(shop, monkeypatch, fault):
    shop.configure(retention={"archive": "archive"})
    await shop.open()
    await long_ago(shop, shipped("old"))
    if fault == "garbled write":
        (shop.directory / "archive").mkdir()
        monkeypatch.setattr("pathlib.Path.write_bytes", lambda path, _: path.write_text("garbled"))
    timer = retention.Timer("archive", "trail", 0, "archive", "", None)
    with pytest.raises(Exception, match="cannot be written" if fault == "missing directory" else "checksum"):
        await retention.archive_next(shop.runtime, [timer])
    assert (shop.count(), shop.count(view="attempts"), shop.count(view="archives")) == (2, 1, 0)


async def test_an_erasure_reaches_the_trail_and_the_archive_and_spares_others(archiving):
    shop = archiving

    def hers(when):
        return [
            shipped(f"order-{when}", channels=None, data={"order_id": "her-secret-order"}),
            COURIER | {"id": f"courier-{when}"},
            note(f"signup-{when}", None, "signup", title="her-code")
            | {"recipient": {"email": "Ada@example.com"}},
            note(f"mention-{when}", None, "mention", title="about-her", whom="1001"),
            shipped(f"other-{when}", "1002", data={"order_id": f"his-{when}-order"}),
        ]

    await long_ago(shop, *hers("old"))
    await run_a_pass(shop)
    await shop.start()
    await shop.emit(*hers("new"))
    await shop.settled(5)
    await shop.choose("1001", email_enabled=False, sms_enabled=True)
    personal = (
        "ada@example.com",
        "O'Neil",
        "2025550111",
        "her-secret-order",
        "parcel-77",
        "her-code",
        "about-her",
    )
    assert [word for word in personal if word not in everything_stored(shop).replace("''", "'")] == []
    outcomes = [row["delivery_state"] for row in (await exported(shop))["notifications"]]

    assert "Erased their profile" in await shop.cli("recipients", "erase", "1001", "--yes")

    left = everything_stored(shop)
    assert [word for word in (*personal, "Neil", "Ada@") if word in left] == []
    assert [
        word for word in ("joerg@example.com", "his-old-order", "his-new-order") if word not in left
    ] == []
    assert sorted(row["delivery_state"] for row in (await exported(shop))["notifications"]) == sorted(
        outcomes
    )
    assert "parts are whole" in await shop.cli("audit", "verify")
    assert "Hello" not in await shop.cli("why", "1001", "--messages")

    # She comes back under her id and under a new one, and her no holds for both.
    shop.write("back.csv", "id,email\n1001,ada@example.com\nnew,ada@example.com\n")
    await shop.cli("recipients", "import", "back.csv")
    await shop.emit(note("back-1", "1001", "promo.x"), note("back-2", "new", "promo.x"))
    fates = {fate[0]: fate[2:] for fate in await shop.settled(7)}
    assert (fates["back-1"], fates["back-2"]) == (("suppressed", "opted_out"), ("suppressed", "unsubscribed"))


async def test_an_erasure_stops_their_queued_messages_and_waits_for_other_peoples(shop):
    shop.add_rule("tell", "mention", to="data.whom")
    await shop.open()
    await shop.queue_without_workers(
        shipped("own"), note("hers", "1001", "mention", title="her-words", whom="1002")
    )
    assert "1 event will follow" in await shop.cli("recipients", "erase", "ada@example.com", "--yes")

    await shop.start()
    assert await shop.settled(2) == [
        ("hers", "email", "sent", None),
        ("own", "email", "cancelled", "cancelled"),
    ]
    await eventually(
        lambda: shop.fire_timers("erase") or not shop.sql("SELECT FROM postbell.timers WHERE kind = 'erase'")
    )
    assert [call["subject"] for call in await shop.simulator.calls()] == ["her-words"]
    assert "her-words" not in everything_stored(shop)
    assert "Nothing is stored" in await shop.cli(
        "recipients", "erase", "nobody@example.com", "--yes", fails=True
    )


async def test_erasing_someone_given_inline_spares_the_events_user_and_leaves_no_trace(shop):
    shop.add_rule("invite", "invite")
    shop.add_rule("copy", "invite", to="'1002'")
    await shop.open()
    invitation = note("invite", kind="invite") | {
        "recipient": {"name": "Guest", "email": "guest@example.com"}
    }
    await shop.queue_without_workers(shipped("own"), invitation)
    await shop.cli("recipients", "erase", "guest@example.com", "--yes")

    await shop.start()
    await shop.settled(2)
    assert {call["to"] for call in await shop.simulator.calls()} == {"ada@example.com", "joerg@example.com"}
    await eventually(lambda: shop.fire_timers("erase") or "guest@example.com" not in everything_stored(shop))


async def test_an_erasure_is_refused_if_it_would_touch_what_someone_elses_hold_covers(shop):
    shop.add_rule("tell", "mention", to="data.whom")
    await shop.open()
    await long_ago(shop, shipped("to-his-old-address", "1002"))
    await run_a_pass(shop)
    await long_ago(shop, note("hers", "1001", "mention", whom="1002"))
    shop.sql("UPDATE postbell.recipients SET email = 'moved@example.com' WHERE id = '1002'")
    await shop.cli("audit", "hold", "--recipient", "1002", "--note", "case 9")
    for wanted in ("1001", "joerg@example.com"):
        assert "Legal hold 1" in await shop.cli("recipients", "erase", wanted, "--yes", fails=True)


@pytest.mark.parametrize(
    ("about", "told", "held"), [("1001", ["1002", "1003"], "1002"), ("1002", ["1001"], "1002")]
)
async def test_a_hold_protects_an_archived_event_that_is_shared_with_the_erased(shop, about, told, held):
    shop.add_rule("tell", "mention", to="data.whom")
    await shop.open()
    await long_ago(shop, note("shared", about, "mention", whom=told, words="evidence"))
    await run_a_pass(shop)
    assert shop.count(view="events") == 0
    await shop.cli("audit", "hold", "--recipient", held, "--to", "2020-01-01", "--note", "another time")
    await shop.cli("audit", "hold", "--recipient", held, "--note", "case 9")
    assert "Legal hold 2" in await shop.cli("recipients", "erase", "1001", "--yes", fails=True)
    assert "evidence" in everything_stored(shop)
    await shop.cli("audit", "release", "2")
    await shop.cli("recipients", "erase", "1001", "--yes")
    assert "evidence" not in everything_stored(shop)
