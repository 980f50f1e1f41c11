"""The three ways to add a channel, each by running its example."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from postbell.cli.serve import Roles
from postbell.operations.replay import replay
from postbell.schema.selection import ReplayRequest

from .harness import POSTBELL, eventually, note

EXAMPLES = Path(__file__).parents[1] / "examples"


async def test_slack_is_configuration_only_and_users_text_stays_text(shop, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", f"{shop.env['SIMULATOR_URL']}/hooks/slack")
    shutil.copytree(EXAMPLES / "slack/templates", shop.directory / "templates", dirs_exist_ok=True)
    shop.configure(**yaml.safe_load((EXAMPLES / "slack/postbell.yaml").read_text()))
    await shop.start()
    error = '"}, "channel": "#all", <b>\n\\ ü'
    await shop.emit({"id": "1", "type": "deploy.failed", "data": {"service": "api", "error": error}})
    assert await shop.settled(1) == [("1", "slack", "sent", None)]
    text = {"type": "plain_text", "emoji": False, "text": f"api failed: {error}"}
    assert (await shop.simulator.calls())[0]["body"] == {
        "text": "A deploy failed",
        "blocks": [{"type": "section", "text": text}],
    }


async def test_a_provider_class_is_found_by_entry_point_and_inherits_retries_and_the_trail(shop):
    await shop.open()
    source = shutil.copytree(EXAMPLES / "pager", shop.directory / "source")
    site = shop.directory / "site"
    install = [
        POSTBELL.with_name("uv"),
        "pip",
        "install",
        "--quiet",
        "--python",
        sys.executable,
        "--target",
        site,
        source,
    ]
    await asyncio.to_thread(subprocess.run, install, check=True)
    shop.env["PYTHONPATH"] = str(site)
    pager = {"kind": "pager", "url": f"{shop.env['SIMULATOR_URL']}/hooks/pager", "token": "t"}
    shop.configure(providers={"pagers": pager}, channels={"pager": {"providers": ["pagers"]}})
    shop.template("page", pager={"text": "{{ data.title }}"})
    shop.add_rule("page", "note", channels=["pager"], template="page")
    shop.sql("""UPDATE postbell.recipients SET attributes = '{"pager_id": 42}' WHERE id = '1001'""")
    await shop.simulator.behave("webhook", status=503, times=1)
    await shop.emit(note("a"), note("b", "1002"))
    shop.spawn("run", "--port", "0")
    assert [fate[2:] for fate in await shop.settled(2)] == [("sent", None), ("suppressed", "no_address")]
    assert shop.attempts() == ["unavailable", "accepted"]
    assert (await shop.simulator.accepted())[0]["body"] == {"pager": "42", "text": "a"}
    await shop.delete_queues(("pager", "priority"), ("pager", "standard"))


async def with_letters(shop, **keys):
    shop.configure(channels={"letter": {"external": True, "address": "street"} | keys})
    shop.template("letter", letter={"text": "Dear {{ recipient.name }}, {{ data.title }}"})
    shop.add_rule("letter", "note", channels=["letter"], template="letter")
    api = await shop.serve_api("deliver")
    shop.sql("""UPDATE postbell.recipients SET attributes = '{"street": "1 High St"}'""")
    await shop.start()
    return api


async def test_an_external_consumer_gets_what_no_queue_took_at_first_and_its_failures_are_retried(shop):
    shop.configure(priorities={"transactional": {"retry": ["200ms"] * 50}})
    await with_letters(shop)
    await shop.emit(note("hello"))
    assert await shop.settled(1) == [("hello", "letter", "dead", "no_route")]

    tray = shop.directory / "tray"
    variables = {
        "AMQP_URL": shop.env["POSTBELL_AMQP_URL"],
        "NAMESPACE": shop.namespace,
        "LETTERS_DIR": str(tray),
    }
    variables |= {"API_URL": shop.api_url, "API_KEY": shop.api_key}
    shop.processes.append(
        subprocess.Popen([sys.executable, EXAMPLES / "letters/consumer.py"], env=os.environ | variables)
    )

    async def replayed_until_it_is_tried():
        await replay(shop.runtime, ReplayRequest(reason="no_route", dry_run=False))
        return shop.attempts()

    await eventually(replayed_until_it_is_tried)
    tray.mkdir()
    assert await shop.settled(1) == [("hello", "letter", "sent", None)]
    assert (shop.attempts()[0], shop.attempts()[-1]) == ("unavailable", "accepted")
    assert [page.read_text() for page in tray.iterdir()] == ["1 High St\n\nDear Ada O'Neil, hello\n"]


async def test_a_claim_is_given_once_honours_a_late_no_and_is_unknown_if_never_reported(shop):
    api = await with_letters(shop, lease="1s")
    async with await shop.runtime.broker.connect() as connection:
        queue = await (await connection.channel()).declare_queue(exclusive=True)
        await queue.bind(shop.namespace, "letter.*")

        async def receive():
            message = await eventually(lambda: queue.get(no_ack=True, fail=False))
            return json.loads(message.body)["notifications"]

        await shop.emit(note("1"))
        first = await receive()
        await shop.emit(note("2", "1002"))
        first += await receive()
        await shop.choose("1002", enabled=False)
        assert len(await api("POST /api/channels/letter/claims", first)) == 1
        assert await api("POST /api/channels/letter/claims", first) == []
        assert await api("POST /api/channels/letter/claims", await receive()) == []  # the lease has lapsed
        (again,) = await api("POST /api/channels/letter/claims", await receive())
    report = [{"id": again["id"], "attempt": again["attempt"], "outcome": "accepted"}]
    await api("POST /api/channels/email/outcomes", report, expect=404)
    await api("POST /api/channels/letter/outcomes", report)
    assert [fate[2:] for fate in await shop.settled(2)] == [("sent", None), ("suppressed", "opted_out")]
    assert shop.attempts() == ["unknown", "accepted"]


async def test_a_new_tier_on_a_third_lane_is_configuration_only(shop):
    shop.configure(priorities={"reports": {"lane": "slow", "expires_in": "7d"}})
    shop.add_rule("report", "note", priority="reports")
    await shop.queue_without_workers(note("1"))
    assert (await shop.runtime.broker.declare())["email", "slow"] == (1, 0)
    await shop.start(Roles(worker=True, lanes=["slow"]))
    assert await shop.settled(1) == [("1", "email", "sent", None)]
