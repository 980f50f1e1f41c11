"""What auditors get: a role, a history that cannot change, one person's report, exports and rollups."""

import csv
import io
import json
from collections import Counter

import psycopg
import pytest

from bench.lookups import recipes
from postbell.operations.audit.export import as_csv
from postbell.operations.audit.views import TIME_COLUMNS
from postbell.schema.reasons import MEANINGS
from postbell.schema.states import EventReason, Reason
from postbell.store import rollups

from .harness import eventually, note, shipped


@pytest.fixture
async def traded(shop):
    """1002 gets an email, switches email off, and is then sent only the mandatory one."""
    shop.add_rule("terms", "terms", mandatory=True)
    shop.configure(channels={"sms": {"prices": {"default": 0.01}}})
    await shop.start()
    await shop.emit(
        shipped("e1", "1002"),
        shipped("e3", "1003", channels=None),
        {"id": "e4", "type": "auth.login_code", "user_id": "1001", "data": {"code": "481516"}},
        {"id": "e5", "type": "cart.viewed", "user_id": "1001"},
    )
    await shop.settled(4)
    await shop.choose("1002", email_enabled=False)
    await shop.emit(shipped("e2", "1002"), note("e6", "1002", "terms"))
    await shop.settled(6)
    return shop


async def test_the_auditors_role_runs_every_recipe_and_reaches_nothing_but_the_masked_views(traded):
    await traded.cli("users", "set", "ann", "--role", "auditor")
    with psycopg.connect(await traded.auditor_url(), autocommit=True) as auditor:
        answers = {question: auditor.execute(query).fetchall() for question, query in recipes().items()}
        assert len(answers) >= 10
        assert [question for question, rows in answers.items() if not rows] == []
        assert [
            row[1] for row in answers["Was anything sent to them after they switched its channel off?"]
        ] == ["terms"]

        views = [
            row["viewname"] for row in traded.sql("SELECT viewname FROM pg_views WHERE schemaname = 'audit'")
        ]
        everything = str([auditor.execute(f"SELECT * FROM audit.{view}").fetchall() for view in views])
        assert "j***@example.com" in everything
        assert [word for word in ("joerg@", "2025550111", "481516", "Müller") if word in everything] == []

        auditor.execute("SET default_transaction_read_only = off")
        for statement in (
            "SELECT * FROM postbell.notifications",
            "SELECT postbell.sealed_content(gen_random_uuid())",
            "DELETE FROM audit.events",
            "UPDATE audit.consent SET origin = 'x'",
            "CREATE TABLE audit.mine ()",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                auditor.execute(statement)


async def test_the_database_refuses_even_its_owner_a_change_to_history(traded):
    (row,) = traded.sql(
        "SELECT notification_id, tableoid::regclass::text AS day FROM postbell.history LIMIT 1"
    )
    traded.sql(
        "INSERT INTO postbell.receipts VALUES (%s, now(), now(), 'p', 'r', 'sent')", row["notification_id"]
    )
    columns = {
        "postbell.history": "detail",
        row["day"]: "detail",
        "postbell.receipts": "detail",
        "postbell.consent": "origin",
    }
    for table, column in columns.items():
        for statement in (f"UPDATE {table} SET {column} = 'x'", f"DELETE FROM {table}", f"TRUNCATE {table}"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="append-only"):
                traded.sql(statement)


async def test_a_subject_report_gives_the_consent_that_stood_at_each_message(traded):
    await traded.choose("1002", email_enabled=True)  # which must not rewrite the past
    by_id = json.loads(await traded.cli("audit", "subject", "1002", "--from", "1h", "--json"))
    emails = {one["event_source_id"]: one for one in by_id["messages"] if one["channel"] == "email"}
    stood = {
        key: (one["delivery_state"], one["consent"] and one["consent"]["enabled"], one["mandatory"])
        for key, one in emails.items()
    }
    assert stood == {
        "e1": ("sent", None, False),
        "e2": ("suppressed", False, False),
        "e6": ("sent", False, True),
    }
    assert [attempt["outcome"] for attempt in emails["e1"]["attempts"]] == ["accepted"]
    assert [change["enabled"] for change in by_id["consent"]] == [False, True]
    assert json.loads(await traded.cli("audit", "subject", " Joerg@Example.com", "--json")) == by_id

    today = emails["e1"]["created_at"][:10]
    assert "no to email" in await traded.cli("audit", "subject", "+1 202 555 0112", "--to", today)
    assert "Messages (0)" in await traded.cli("audit", "subject", "1002", "--to", "2020-01-01")
    traded.sql("UPDATE postbell.recipients SET phone = '+12025550112' WHERE id = '1003'")
    assert "1002, 1003" in await traded.cli("audit", "subject", "+12025550112", fails=True)


async def test_an_export_has_every_row_once_and_keeps_formulas_as_text(traded):
    await traded.emit(shipped('=HYPERLINK("x","y")\nsecond, line'))
    await traded.settled(7)
    rows = list(csv.DictReader(io.StringIO(await traded.cli("audit", "export"))))
    lines = [
        json.loads(line) for line in (await traded.cli("audit", "export", "--format", "jsonl")).splitlines()
    ]
    assert len(rows) == len(lines) == traded.count()
    assert '=HYPERLINK("x","y")\nsecond, line' in {line["event_source_id"] for line in lines}
    assert '\'=HYPERLINK("x","y")\nsecond, line' in {row["event_source_id"] for row in rows}
    assert (await traded.cli("audit", "export", "attempts", "--to", "2020-01-01")).count("\n") == 1
    assert "did you mean events" in await traded.cli("audit", "export", "event", fails=True)
    for view, column in TIME_COLUMNS.items():
        assert traded.count(f"{column} IS NULL", view) == 0


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *((cell, f"'{cell}") for cell in ("=1", "+1", "-1", "@x", " =1", "＝1")),
        ("\t=1", "'\t'=1"),
        ("a;=1", "a;'=1"),
        ("a-b=c", "a-b=c"),
        (-1.5, "-1.5"),
    ],
)
def test_no_cell_of_a_csv_starts_as_a_formula(cell, written):
    assert next(csv.reader(io.StringIO(as_csv([["first", cell]]).decode()))) == ["first", written]


async def test_the_hourly_counts_equal_the_trail_before_and_after_they_are_folded(traded):
    traded.add_rule("viewed", "cart.viewed", template="order_shipped")
    await traded.reloaded()
    await traded.emit({"id": "bare", "type": "order.shipped", "user_id": "1001"}, b"junk")
    await traded.settled(8)
    await traded.cli("replay", "--events", "--all", "--yes")
    await traded.settled(8)
    await traded.stop()

    def counted(view, columns, weight):
        return Counter(
            {
                tuple(row.values())[:-1]: row["n"]
                for row in traded.sql(f"SELECT {columns}, {weight} AS n FROM audit.{view} GROUP BY {columns}")
            }
        )

    for _ in range(2):
        columns = "priority, channel, provider, delivery_state, reason"
        assert counted("hourly_notifications", columns, "sum(count)") == counted(
            "notifications", columns, "count(*)"
        )
        assert counted("hourly_events", "outcome, reason", "sum(count)") == counted(
            "events", "outcome, reason", "count(*)"
        )
        assert counted("hourly_spend", "country", "sum(cost)") == counted(
            "attempts WHERE cost > 0", "country", "sum(cost)"
        )
        assert traded.count("(sent_within IS NULL) = (delivery_state = 'sent')", "hourly_notifications") == 0
        await rollups.fold(traded.runtime.database, 10_000)
    assert not traded.sql("SELECT FROM postbell.rollup_changes")


async def test_the_scheduler_folds_the_hourly_counts(traded):
    await eventually(lambda: traded.sql("SELECT FROM postbell.rollups LIMIT 1"))


def test_every_reason_has_a_sentence():
    assert MEANINGS.keys() == {*Reason, *EventReason}
