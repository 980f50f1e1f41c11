"""The example project, driven as a user would: through the command alone."""

import json
import re
import shutil
import subprocess

import pytest

from .harness import SHARED, eventually


@pytest.mark.parametrize("project", ["starter", "public example"])
async def test_example_project_runs_as_it_stands(shop, sandbox, project):
    home = shop.directory / "project"
    if project == "starter":
        await shop.cli("init", home)
    elif (SHARED / "example").is_dir():
        shutil.copytree(SHARED / "example", home)
    else:
        pytest.skip("the public example project is not beside this checkout")
    # Both projects have the namespace `shop`, so each gets its own Redis database.
    redis = shop.env["POSTBELL_REDIS_URL"]
    shop.env |= {
        "POSTBELL_CONFIG": str(home / "postbell.yaml"),
        "POSTBELL_REDIS_URL": f"{redis}?db={1 + (project == 'starter')}",
    }

    assert "is good" in await shop.cli("check")
    await shop.cli("migrate")
    assert "Imported 4 recipients" in await shop.cli("recipients", "import", home / "recipients.csv")
    await shop.cli("send", home / "events.jsonl")
    process = shop.spawn("run", "--port", "0")

    assert await shop.settled(events=5) == [
        ("e1", "email", "sent", None),
        ("e1", "sms", "sent", None),
        ("e2", "email", "sent", None),
        ("e2", "sms", "sent", None),
        ("e3", "email", "sent", None),
        ("e3", "sms", "suppressed", "no_address"),
        ("e4", "sms", "sent", None),
    ]
    assert sorted((call["to"], call["subject"]) for call in await shop.simulator.calls("sendgrid")) == [
        ("ada@example.com", "Order A-456 has shipped"),
        ("joerg@example.com", "Bestellung A-457 ist unterwegs"),
        ("priya@example.com", "Order A-458 has shipped"),
    ]
    assert sorted((call["to"], call["text"]) for call in await shop.simulator.calls("twilio")) == [
        ("+12025550111", "Ada O'Neil, order A-456 has shipped."),
        ("+12025550111", "Your Example Shop code is 481516"),
        ("+12025550112", "Jörg Müller, order A-457 has shipped."),
    ]
    assert shop.sql("SELECT event_source_id, reason FROM audit.events WHERE outcome = 'no_rule'") == [
        {"event_source_id": "e5", "reason": "no_matching_rule"}
    ]
    dump = subprocess.check_output([sandbox.program("pg_dump"), shop.env["POSTBELL_DATABASE_URL"]], text=True)
    assert "A-456" in dump
    # Microseconds and hashes hold any six digits now and then, so only the code standing alone counts.
    assert not re.search(r"(?<![\w.])481516(?!\w)", dump)

    sms = next(row for row in shop.notifications() if row["reason"] == "no_address")
    for wanted in ("e3", "1003", sms["notification_id"], sms["event_id"]):
        assert "suppressed (no_address): the recipient has no phone" in await shop.cli("why", wanted)
    assert "has no event" in await shop.cli("why", "nothing", fails=True)

    async def status_when_all_is_read():
        status = json.loads(await shop.cli("status", "--json"))
        return not any(source["unread"] for source in status["sources"]) and status

    status = await eventually(status_when_all_is_read)
    assert sum(row["count"] for row in status["notifications"] if row["state"] == "sent") == 6
    assert "no_matching_rule" in await shop.cli("status")

    assert await shop.terminate(process) == 0
    log = process.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    sent = {line["correlation_id"] for line in lines if line["event"] == "notification_sent"}
    assert sent == {"e1", "e2", "e3", "e4"}
    private = ("example.com", "+1202", "Neil", "A-456", " 481516", shop.env["SENDGRID_API_KEY"])
    assert [word for word in private if word in log] == []


async def test_init_overwrites_nothing(shop):
    shop.write("postbell.yaml", "mine")
    assert "nothing was written" in await shop.cli("init", fails=True)
    assert shop.config.read_text() == "mine"


async def test_commands_name_what_is_missing(shop):
    assert "Run: postbell migrate" in await shop.cli("run", fails=True)
    assert "POSTBELL_REDIS_URL: is required" in await shop.cli("migrate", POSTBELL_REDIS_URL="", fails=True)
    assert "did you mean email?" in await shop.cli("worker", "--channel", "emial", fails=True)
    assert "There is no other.yaml" in await shop.cli("check", "--config", "other.yaml", fails=True)


async def test_send_refuses_a_file_with_a_bad_event_and_sends_none_of_it(shop):
    await shop.start()
    shop.write("bad.jsonl", '{"type": "a", "id": "first"}\n\n{"id": 1}\n{"type": \n')
    output = await shop.cli("send", "bad.jsonl", fails=True)
    assert "line 3: type: is required" in output
    assert "line 4: not JSON" in output
    shop.write("good.json", json.dumps([{"type": "a", "id": "second"}], indent=2))
    await shop.cli("send", "good.json")
    await shop.routed(1)
    assert shop.sql("SELECT event_source_id FROM audit.events") == [{"event_source_id": "second"}]


async def test_why_prints_users_text_as_text(shop):
    await shop.start()
    await shop.emit({"id": "x", "type": "[red]\x1b[2J:bell:", "user_id": "'; DROP TABLE x; --"})
    await shop.routed(1)
    assert r"[red]\x1b[2J:bell: for '; DROP TABLE x; --" in await shop.cli("why", "x")
