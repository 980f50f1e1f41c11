"""The HTTP API: closed by default, exact about errors, and honest about what Kafka has."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import msgspec
import pytest
import yaml

from postbell.api.app import create_app, document
from postbell.cli.serve import Roles
from postbell.config.starter import STARTER
from postbell.operations.schemas import config_schema, envelope_schema, event_schema
from postbell.schema.notification import Envelope

from .harness import POSTBELL, Client, eventually, free_port, shipped

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
SEND = "POST /api/notifications"


async def test_no_route_is_open_but_health_and_what_is_signed_is_refused_unsigned(shop):
    await shop.serve_api()
    routes = [
        (route.method, re.sub(r"{\w+}", "sendgrid", route.resource.canonical))
        for route in create_app(shop.runtime).router.routes()
    ]
    assert len(routes) > 10
    for key in (None, "pb_wrong"):
        async with Client(shop.api_url, key).session as session:
            statuses = {
                (method, path): (await session.request(method, path)).status for method, path in routes
            }
        assert {path for (_, path), status in statuses.items() if status != 401} == {
            "/health/live",
            "/health/ready",
        }


async def test_a_key_is_stored_hashed_limited_to_its_scopes_and_revocable(shop):
    await shop.serve_api()
    key = (await shop.cli("keys", "create", "orders", "--scope", "send")).strip()
    assert key[3:] not in str(shop.sql("SELECT *, encode(hash, 'escape') FROM postbell.api_keys"))
    assert "already" in await shop.cli("keys", "create", "orders", "--scope", "send", fails=True)
    client = Client(shop.api_url, key)
    async with client.session:
        await client(SEND, shipped("1"), expect=202)
        assert "operate" in (await client("GET /api/stops", expect=403))["detail"]
        await shop.cli("keys", "revoke", "orders")
        await eventually(lambda: client.answers("/openapi.json", 401), within=5)
    assert "orders" in await shop.cli("keys", "list")


async def test_an_event_goes_to_its_tiers_topic_and_can_be_followed_by_its_id(shop):
    api = await shop.serve_api()
    login = {"type": "auth.login_code", "user_id": 1001, "data": {"code": "1"}}
    accepted = await api(SEND, login, expect=202, headers={"traceparent": TRACE})
    await api(f"GET /api/notifications/{accepted['id']}", expect=404)
    await shop.start()
    await shop.settled(1)
    (event,) = (await api(f"GET /api/notifications/{accepted['id']}"))["events"]
    (sms,) = event["notifications"]
    assert (sms["delivery_state"], sms["address"], sms["history"][0]["outcome"]) == (
        "sent",
        "+1***111",
        "accepted",
    )
    assert (await api(f"GET /api/notifications/{sms['notification_id']}"))["events"] == [event]
    await api("GET /api/notifications/1001", expect=404)
    assert shop.sql("SELECT topic, traceparent FROM audit.events") == [
        {"topic": f"{shop.namespace}.intake.critical", "traceparent": TRACE}
    ]


async def test_a_batch_with_an_idempotency_key_is_safe_to_repeat(shop):
    api = await shop.serve_api()
    await shop.add_people(100)
    batch = [shipped(str(n), user=f"u{n % 100}") | {"id": None} for n in range(1000)]
    once = {"Idempotency-Key": "batch-1"}
    first = await api(SEND, batch, expect=202, headers=once)
    await shop.empty_redis()
    assert await api(SEND, batch, expect=202, headers=once) == first
    assert len(set(first["ids"])) == 1000
    assert (await api(SEND, batch[:5], expect=422, headers=once))["errors"][0]["field"] == "Idempotency-Key"
    await api(SEND, [shipped(f"last-{n}", user=f"u{n}") for n in range(100)], expect=202)
    await shop.start()
    await eventually(lambda: shop.count("event_source_id LIKE 'last%'", "events") == 100)
    assert len(await shop.settled(1100)) == await shop.simulator.count("sendgrid") == 1100
    spread = "SELECT count(DISTINCT kafka_partition) AS n FROM audit.events GROUP BY recipient_id"
    assert {row["n"] for row in shop.sql(spread)} == {1}


async def test_errors_name_the_field_and_nothing_of_a_bad_batch_is_sent(shop):
    api = await shop.serve_api()
    await shop.start()
    problem = await api(SEND, [shipped("good"), {"id": 1}, shipped("x", scheduled_at="soon")], expect=422)
    assert [error["field"] for error in problem["errors"]] == ["[1].type", "[2].scheduled_at"]
    assert "not JSON" in (await api(SEND, b"{", expect=400))["detail"]
    assert "NUL" in (await api(SEND, {"type": "a\0"}, expect=422))["detail"]
    await api(SEND, [shipped("x")] * 1001, expect=413)
    await api(SEND, shipped("x", data={"x": "y" * 2**20}), expect=413)
    await api("GET /api/nothing", expect=404)
    await api(SEND, shipped("after"), expect=202)
    assert [fate[0] for fate in await shop.settled(1)] == ["after"]


async def test_an_oversized_body_is_refused_before_it_is_sent(shop):
    await shop.serve_api()
    reader, writer = await asyncio.open_connection("127.0.0.1", int(shop.api_url.rpartition(":")[2]))
    headers = f"Host: x\r\nAuthorization: Bearer {shop.api_key}\r\nContent-Length: {2**32}"
    writer.write(f"{SEND} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    assert b" 413 " in await asyncio.wait_for(reader.readline(), 5)
    writer.close()


async def test_without_kafka_nothing_is_accepted_and_the_api_is_not_ready(shop):
    await shop.open()
    shop.env["POSTBELL_KAFKA_URL"] = f"127.0.0.1:{free_port()}"
    api = await shop.serve_api()
    assert (await api(SEND, shipped("1"), expect=503))["detail"] == "Kafka is not available. Try again."
    await api("GET /health/live")
    await api("GET /health/ready", expect=503)


async def test_recipients_can_be_read_replaced_and_changed(shop):
    api = await shop.serve_api()
    ada = await api("GET /api/recipients/1001")
    assert await api("PUT /api/recipients/1001", ada) == ada
    changed = await api("PATCH /api/recipients/1001", {"phone": None, "attributes": {"plan": "pro"}})
    assert changed == ada | {"phone": None, "attributes": {"plan": "pro"}}
    replaced = await api("PUT /api/recipients/1001", {"email": "new@example.com"})
    assert (replaced["name"], replaced["email"], replaced["attributes"]) == (None, "new@example.com", {})
    problem = await api("POST /api/recipients", [{"id": "a/b"}, {"id": "c", "phone": "12"}], expect=422)
    assert problem["errors"][0]["field"] == "[1].phone"
    await api("GET /api/recipients/a%2Fb", expect=404)
    assert await api("POST /api/recipients", [{"id": "a/b"}]) == {"saved": 1}
    assert (await api("GET /api/recipients/a%2Fb"))["id"] == "a/b"


async def test_explain_shows_rules_checks_and_messages_and_writes_nothing(shop):
    shop.configure(channels={"email": {"limits": {"transactional": "1/day"}}})
    api = await shop.serve_api()
    invoice = {"type": "invoice.overdue", "user_id": "1003", "data": {"number": "R-1", "total": 5}}
    for _ in range(2):
        (event,) = await api("POST /api/explain", invoice)
        assert event["rules"] == [
            {"rule": "invoice-overdue", "matched": True},
            {"rule": "tell-finance", "matched": False},
        ]
        (email,) = event["notifications"]
        assert (email["state"], email["message"]["subject"]) == ("queued", "Invoice R-1 is overdue")
    (broken,) = await api("POST /api/explain", invoice | {"data": {"total": 5}})
    assert broken["notifications"][0]["reason"] == "missing_variable"

    printed = await shop.cli("explain", "events.jsonl")
    for expected in (
        "e1 order.shipped: repeat",
        "Bestellung A-457 ist unterwegs",
        "✗ address",
        "no_matching_rule",
    ):
        assert expected in printed
    assert shop.sql("SELECT FROM postbell.inbox") == shop.sql("SELECT FROM audit.events") == []

    await shop.start(Roles(router=True))
    await shop.emit(invoice | {"id": "1"})
    await shop.routed(1)
    again, other = await api("POST /api/explain", [invoice | {"id": "1"}, invoice])
    assert (again["outcome"], other["notifications"][0]["reason"]) == ("repeat", "rate_limited")


async def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(shop):
    await shop.serve_api()
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [POSTBELL.with_name("schemathesis"), "run", f"{shop.api_url}/openapi.json", "--checks", checks]
    options = [
        "--header",
        f"Authorization: Bearer {shop.api_key}",
        "--phases",
        "coverage,fuzzing",
        "--seed",
        "1",
    ]
    examples = ["--max-examples", os.environ.get("FUZZ_EXAMPLES", "15"), "--suppress-health-check", "all"]
    done = await asyncio.to_thread(
        subprocess.run,
        command + options + examples,
        cwd=shop.directory,
        capture_output=True,
        text=True,
        timeout=230,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    assert shop.sql("SELECT FROM postbell.recipients OFFSET 4"), "no generated request got through"


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("event", event_schema),
        ("envelope", envelope_schema),
        ("config", config_schema),
        ("openapi", document),
    ],
)
def test_the_published_schemas_are_current(name, make):
    published = Path(__file__).parents[1] / "docs" / "schemas" / f"{name}.json"
    assert json.loads(published.read_text()) == json.loads(json.dumps(make())), "run: make schemas"


async def test_the_schemas_accept_what_postbell_accepts(shop):
    settings = yaml.safe_load((STARTER / "postbell.yaml").read_text())
    jsonschema.validate(settings, config_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(settings | {"providers": {"x": {"kind": "twilio"}}}, config_schema())
    for line in (STARTER / "events.jsonl").read_text().splitlines():
        jsonschema.validate(json.loads(line), event_schema())
    envelope = Envelope(1, 0.0, "0", False, await shop.queue_without_workers(shipped("1")))
    jsonschema.validate(json.loads(msgspec.json.encode(envelope)), envelope_schema())
