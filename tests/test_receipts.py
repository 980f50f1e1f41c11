"""Receipts, the suppression list, unsubscribing, and changes of state going out."""

import itertools
import json
import uuid
from urllib.parse import urlencode

import aiohttp
import pytest

from postbell.sandbox.simulators.signing import sendgrid_headers, twilio_headers

from .harness import eventually, free_port, note, shipped

LOGIN = {"id": "login", "type": "auth.login_code", "user_id": "1001", "data": {"code": "1"}}
ADA = "+12025550111"


@pytest.fixture
async def shop(shop):
    shop.port = free_port()
    shop.configure(public_url=f"http://127.0.0.1:{shop.port}")
    return shop


async def start(shop, **env):
    await shop.serve_api(port=shop.port)
    await shop.start(**env)


async def post(shop, path, body, headers=None):
    async with aiohttp.request("POST", shop.api_url + path, data=body, headers=headers) as reply:
        return reply.status


async def sendgrid_reports(shop, *events):
    body = json.dumps([{"sg_event_id": uuid.uuid4().hex} | event for event in events]).encode()
    assert await post(shop, "/callbacks/sendgrid", body, sendgrid_headers(shop.env, body)) == 204


async def twilio_reports(shop, query="", signed_for=None, tamper=None, **form):
    path = f"/callbacks/twilio{query}"
    headers = twilio_headers(shop.env, (signed_for or shop.api_url) + path, form)
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    return await post(shop, path, urlencode(form | (tamper or {})).encode(), headers)


def about(row, event, **fields):
    return {"event": event, "postbell_id": str(row["notification_id"]), "postbell_attempt": "1"} | fields


async def test_the_simulators_receipts_move_email_and_sms_to_delivered(shop):
    await start(shop)
    await shop.simulator.session.put(
        "/_sim/receipts", json={"sendgrid_url": f"{shop.api_url}/callbacks/sendgrid", "twilio": True}
    )
    await shop.emit(shipped("1", channels=["email", "sms"]))
    await eventually(lambda: shop.count("delivery_state = 'delivered' AND delivered_at IS NOT NULL") == 2)
    assert "twilio reports: delivered" in await shop.cli("why", "1")
    assert shop.sql("SELECT segments FROM audit.attempts WHERE provider = 'twilio'") == [{"segments": 1}]


async def test_receipts_end_in_the_same_state_in_every_order_and_however_often(shop):
    kinds = {
        "processed": {},
        "delivered": {},
        "bounce": {"type": "bounce"},
        "blocked": {"event": "bounce", "type": "blocked"},
    }
    orders = [order for size in (1, 2, 3) for order in itertools.permutations(kinds, size)]
    await start(shop)
    await shop.add_people(len(orders))
    await shop.emit(*(shipped(f"{n:02}", user=f"u{n}") for n in range(len(orders))))
    await shop.settled(len(orders))
    for row, order in zip(shop.notifications(), orders, strict=True):
        for kind in order * 2:
            await sendgrid_reports(
                shop, about(row, kind) | kinds[kind] | {"sg_event_id": f"{row['event_source_id']}{kind}"}
            )
    ranking = {"bounce": "bounced", "delivered": "delivered", "blocked": "failed", "processed": "sent"}
    assert [fate[2] for fate in shop.fates()] == [
        next(ranking[kind] for kind in ranking if kind in order) for order in orders
    ]
    assert shop.count(view="receipts") == sum(map(len, orders))


@pytest.mark.parametrize(("status", "state"), [("delivered", "delivered"), ("undelivered", "failed")])
async def test_a_receipt_that_beats_the_answer_to_its_call_stands(shop, status, state):
    await start(shop)
    await shop.simulator.behave("twilio", latency=1.5)
    await shop.emit(shipped("1", channels=["sms"]))
    (call,) = await eventually(shop.simulator.calls)
    query = "?" + call["body"]["StatusCallback"].partition("?")[2].partition("#")[0]
    assert await twilio_reports(shop, query, MessageSid="SM1", MessageStatus=status) == 204
    assert shop.attempts() == []
    await eventually(shop.attempts)
    assert [(row["delivery_state"], row["provider"]) for row in shop.notifications()] == [(state, "twilio")]


async def test_a_late_receipt_settles_an_unknown_outcome_and_calls_off_its_retry(shop):
    shop.configure(priorities={"transactional": {"retry": ["1h"]}})
    await start(shop)
    await shop.simulator.behave("sendgrid", drop=True)
    await shop.emit(shipped("1"), note("2", kind="promo.x"))
    await eventually(lambda: [fate[2] for fate in shop.fates()] == ["retrying", "unknown"])
    retrying, unknown = shop.notifications()
    await sendgrid_reports(shop, about(retrying, "processed"), about(unknown, "delivered"))
    shop.fire_timers("send")
    await eventually(lambda: not shop.sql("SELECT FROM postbell.timers WHERE kind = 'send'"))
    assert [fate[2] for fate in shop.fates()] == ["sent", "delivered"]
    assert await shop.simulator.count("sendgrid") == 2


async def test_only_a_signature_over_the_public_url_and_the_whole_body_is_accepted(shop):
    shop.configure(public_url="https://notify.example.com:4433/bell")
    await shop.serve_api()
    form = {"MessageSid": "SM1", "MessageStatus": "sent"}
    query = f"?id={uuid.uuid4()}&attempt=1"
    assert [
        await twilio_reports(shop, query, "https://notify.example.com:4433/bell", **form),
        await twilio_reports(shop, query, "https://notify.example.com/bell", **form),
        await twilio_reports(
            shop, query, "https://notify.example.com/bell", {"MessageStatus": "delivered"}, **form
        ),
        await twilio_reports(shop, query, **form),
        await post(shop, "/callbacks/sendgrid", b"[]"),
        await post(shop, "/callbacks/team_chat", b"[]"),
    ] == [204, 204, 401, 401, 401, 401]


async def test_a_hard_bounce_stops_that_address_even_on_another_provider_and_for_what_is_queued(shop):
    shop.configure(channels={"email": {"providers": ["smtp"]}})
    await shop.queue_without_workers(shipped("queued"))
    await shop.serve_api(port=shop.port)
    await sendgrid_reports(shop, {"event": "bounce", "type": "bounce", "email": "ADA@example.com"})
    await shop.start()
    await shop.emit(shipped("other", user="1002"))
    assert [fate[2:] for fate in await shop.settled(2)] == [("sent", None), ("suppressed", "address_dead")]
    assert [call["provider"] for call in await shop.simulator.calls()] == ["smtp"]
    assert (
        "example.com" not in str(shop.sql("SELECT * FROM postbell.suppressions, postbell.receipts")).lower()
    )
    assert "address_dead" in await shop.cli("explain", "events.jsonl")

    await shop.cli("suppressions", "remove", "dead", "ada@example.com")
    await shop.emit(shipped("z"))
    assert (await shop.settled(3))[2][2] == "sent"


async def test_stop_and_start_count_in_order_and_a_repeated_stop_does_not(shop):
    await start(shop)
    states = []
    for number, (sid, word) in enumerate([("SM1", "Stop"), ("SM2", "START"), ("SM1", "Stop")]):
        assert await twilio_reports(shop, MessageSid=sid, From=ADA, Body=word, SmsStatus="received") == 204
        await shop.emit(shipped(str(number), channels=["sms"]))
        states.append((await shop.settled(number + 1))[number][3])
    assert states == ["replied_stop", None, None]


async def test_twilio_21610_is_recorded_and_never_failed_over(shop):
    shop.configure(
        providers={"spare": shop.settings["providers"]["twilio"]},
        channels={"sms": {"providers": ["twilio", "spare"]}},
    )
    await shop.start()
    await shop.simulator.behave("twilio", code=21610, times=1)
    for number in (1, 2):
        await shop.emit(shipped(str(number), channels=["sms"]))
        await shop.settled(number)
    assert [fate[3] for fate in shop.fates()] == ["provider_refused", "replied_stop"]
    assert await shop.simulator.count("twilio") == 1


async def test_one_click_unsubscribe_needs_a_post_with_our_token_and_blocks_only_marketing(shop):
    shop.add_rule("code", "code", priority="critical")
    shop.template(
        "sale.en",
        email={
            "subject": "s",
            "text": "{% if unsubscribe_url %}{{ unsubscribe_url }}{% else %}none{% endif %}",
        },
    )
    await start(shop)
    await shop.emit(note("1", kind="promo.x"), shipped("2"))
    await shop.settled(2)
    calls = {call["subject"]: call for call in await shop.simulator.calls()}
    link = calls["s"]["text"]
    assert calls["s"]["body"]["headers"] == {
        "List-Unsubscribe": f"<{link}>",
        "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
    }
    assert "headers" not in calls["Order 2 has shipped"]["body"]

    path = link.removeprefix(shop.api_url)
    async with aiohttp.request("GET", link) as page:
        assert (page.status, "<form" in await page.text()) == (200, True)
    forged = path[:-10] + ("A" if path[-10] != "A" else "B") + path[-9:]
    assert await post(shop, forged, b"") == 401
    assert shop.count(view="suppressions") == 0

    # The link and the list outlive a change of the secret key.
    await shop.stop()
    old_key, shop.env["POSTBELL_SECRET_KEY"] = shop.env["POSTBELL_SECRET_KEY"], "n" * 32
    await shop.new_runtime(POSTBELL_OLD_SECRET_KEYS=old_key).address_key()
    await start(shop)
    assert await post(shop, path, {"List-Unsubscribe": "One-Click"}) == 200
    await shop.emit(note("3", kind="promo.x"), shipped("4"), note("5", kind="code"))
    assert [fate[3] for fate in await shop.settled(5)][2:] == ["unsubscribed", None, None]


async def test_a_spam_report_spares_only_what_is_urgent_and_lists_can_be_imported(shop):
    shop.add_rule("code", "code", priority="critical")
    await start(shop)
    await sendgrid_reports(shop, {"event": "spamreport", "email": "ada@example.com"})
    shop.write("stops.csv", "Phone Number\n+1 (202) 555-0112\n")
    await shop.cli("suppressions", "import", "stop", "stops.csv")
    await shop.emit(shipped("1"), note("2", kind="code"), shipped("3", user="1002", channels=["sms"]))
    assert [fate[3] for fate in await shop.settled(3)] == ["spam_reported", None, "replied_stop"]


async def test_changes_of_state_reach_a_topic_and_a_signed_webhook_even_after_an_outage(shop):
    hook = {
        "kind": "webhook",
        "url": f"{shop.env['SIMULATOR_URL']}/hooks/signed",
        "secret": "${WEBHOOK_SECRET}",
    }
    topic = f"{shop.namespace}.status"
    shop.configure(
        providers={"upstream": hook},
        status=[{"topic": topic}, {"webhook": "upstream", "states": ["delivered"]}],
    )
    await start(shop)
    await shop.simulator.behave("webhook", status=503, times=3)
    await shop.emit(shipped("1", user="1003", channels=["email", "sms"], correlation_id="c"))
    await shop.settled(1)
    await sendgrid_reports(shop, about(shop.notifications()[0], "delivered"))

    (call,) = await eventually(lambda: shop.simulator.accepted("webhook"))
    (change,) = call["body"]["changes"]
    assert {
        "state": "delivered",
        "event_id": "1",
        "correlation_id": "c",
        "channel": "email",
    }.items() <= change.items()
    async with shop.runtime.kafka.consumer() as consumer:
        consumer.subscribe([topic])
        changes = [json.loads((await consumer.getone()).value) for _ in range(3)]
    assert sorted((one["channel"], one["state"], one["reason"]) for one in changes) == [
        ("email", "delivered", None),
        ("email", "sent", None),
        ("sms", "suppressed", "no_address"),
    ]
