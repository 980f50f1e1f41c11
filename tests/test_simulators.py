"""The provider simulators, through HTTP."""

import asyncio
import base64
import hmac
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import jsonschema
import pytest
from aiohttp.test_utils import TestClient, TestServer
from twilio.base.exceptions import TwilioRestException
from twilio.rest import Client

from postbell.sandbox.provider_keys import write_service_account
from postbell.sandbox.simulators.log import Log
from postbell.sandbox.simulators.server import Simulators
from postbell.sandbox.state import free_ports

SPECS = Path(__file__).parents[2] / "shared/providers/specs"
ACCOUNT = "AC" + "1" * 32
SERVICE = "MG" + "2" * 32
SIGNING_KEY = b"a key for the tests"
CREDENTIALS = {
    "SENDGRID_API_KEY": "SG.key",
    "TWILIO_ACCOUNT_SID": ACCOUNT,
    "TWILIO_AUTH_TOKEN": "token",
    "WEBHOOK_SECRET": "whsec_" + base64.b64encode(SIGNING_KEY).decode(),
}
ANN = {"email": "ann@example.com"}
PLAIN, HTML = {"type": "text/plain", "value": "Hello"}, {"type": "text/html", "value": "<p>Hello</p>"}
MAIL = {
    "personalizations": [{"to": [ANN], "custom_args": {"id": "1"}}],
    "from": {"email": "shop@example.com", "name": "Shop, Inc."},
    "subject": "Shipped",
    "content": [PLAIN, HTML],
}
TEXT = {"To": "+12025550123", "From": "+12025550100", "Body": "Grüße"}


@pytest.fixture
async def http():
    async with TestClient(TestServer(Simulators(CREDENTIALS).application())) as client:
        yield client


def changed(base, changes):
    return {key: value for key, value in (base | (changes or {})).items() if value is not None}


def mail(http, changes=None, key="SG.key", **options):
    headers = {"Authorization": f"Bearer {key}"}
    return http.post("/v3/mail/send", json=changed(MAIL, changes), headers=headers, **options)


def text(http, changes=None, token="token", account=ACCOUNT):
    headers = {
        "Authorization": "Basic " + base64.b64encode(f"{ACCOUNT}:{token}".encode()).decode(),
        "Content-Type": "application/x-www-form-urlencoded",
    }
    path = f"/2010-04-01/Accounts/{account}/Messages.json"
    return http.post(path, data=urlencode(changed(TEXT, changes)), headers=headers)


def hook(http, name="chat"):
    return http.post(f"/hooks/{name}", json={"text": "Hello"})


def signature(body, age=0, key=SIGNING_KEY):
    timestamp = str(int(time.time()) - age)
    digest = hmac.digest(key, f"msg_1.{timestamp}.{body}".encode(), "sha256")
    offered = f"v1,b2xk v1,{base64.b64encode(digest).decode()}"
    return {"webhook-id": "msg_1", "Webhook-Timestamp": timestamp, "webhook-signature": offered}


async def behave(http, provider, **behaviour):
    assert (await http.put(f"/_sim/behaviour/{provider}", json=behaviour)).status == 200


async def logged(http, **query):
    return await (await http.get("/_sim/requests", params=query)).json()


def spec(name):
    def with_nulls(node):  # OpenAPI 3.0's `nullable` is not JSON Schema
        return node | {"type": [node["type"], "null"]} if node.get("nullable") and "type" in node else node

    if not (SPECS / name).exists():
        pytest.skip(f"the provider's public spec is not at {SPECS / name}")
    return json.loads((SPECS / name).read_text(), object_hook=with_nulls)


def validator(document, schema):
    return jsonschema.Draft202012Validator(schema | {"components": document["components"]})


async def test_an_email_is_accepted_and_logged(http):
    before = time.time()
    response = await mail(http)
    assert (response.status, await response.read()) == (202, b"")
    assert response.headers["X-Message-Id"]
    (entry,) = await logged(http)
    assert before <= entry.pop("at") <= time.time()
    assert entry == {
        "seq": 1,
        "provider": "sendgrid",
        "status": 202,
        "accepted": True,
        "to": "ann@example.com",
        "subject": "Shipped",
        "text": "Hello",
        "html": "<p>Hello</p>",
        "headers": None,
        "body": MAIL,
    }


async def test_wrong_credentials_are_refused(http):
    assert (await mail(http, key="other")).status == 401
    response = await text(http, token="other")
    assert (response.status, (await response.json())["code"]) == (401, 20003)
    assert (await text(http, account="AC" + "3" * 32)).status == 404
    assert [entry["accepted"] for entry in await logged(http)] == [False] * 3


async def test_without_credentials_nobody_is_admitted():
    async with TestClient(TestServer(Simulators({}).application())) as http:
        assert (await mail(http, key="None")).status == 401
        assert (await http.post(f"/2010-04-01/Accounts/{ACCOUNT}/Messages.json")).status == 401
        assert (await http.post("/hooks/signed", data="{}", headers=signature("{}", key=b""))).status == 401


BREAK_THE_SCHEMA = [
    ({"from": None}, "from"),
    ({"from": "shop@example.com"}, "from"),
    ({"personalizations": None}, "personalizations"),
    ({"personalizations": [{}]}, "personalizations.0.to"),
    ({"personalizations": [{"to": [ANN]}] * 1001}, "personalizations"),
    ({"subject": ""}, "subject"),
    ({"content": [PLAIN | {"value": ""}]}, "content.0.value"),
    ({"categories": ["a", "a"]}, "categories"),
    ({"categories": list("abcdefghijk")}, "categories"),
    ({"attachments": [{"content": "eA=="}]}, "attachments.0.filename"),
    ({"asm": {}}, "asm.group_id"),
    ({"send_at": "noon"}, "send_at"),
    ({"ip_pool_name": "x"}, "ip_pool_name"),
]
BREAK_THE_PROSE = [
    ({"subject": None}, "subject"),
    ({"content": None}, "content"),
    ({"content": [HTML, PLAIN]}, "content"),
    ({"from": {"email": "Shop <shop@example.com>"}}, "from.email"),
    ({"headers": {"Subject": "x"}}, "headers"),
    ({"personalizations": [{"to": [ANN, {"email": "bob"}]}]}, "personalizations.0.to.1.email"),
    ({"personalizations": [{"to": [ANN | {"name": "Lee, Ann"}]}]}, "personalizations.0.to.0.name"),
    ({"personalizations": [{"to": [ANN], "cc": [ANN]}]}, "personalizations.0.cc.0"),
    ({"personalizations": [{"to": [ANN, {"email": "bob@example.com"}]}] * 501}, "personalizations"),
    ({"custom_args": {"a": "x" * 10_000}}, "personalizations.0.custom_args"),
]


@pytest.mark.parametrize(("changes", "field"), BREAK_THE_SCHEMA + BREAK_THE_PROSE)
async def test_sendgrid_names_the_invalid_field(http, changes, field):
    response = await mail(http, changes)
    assert response.status == 400
    assert [error["field"] for error in (await response.json())["errors"]] == [field]


async def test_sendgrid_takes_gzip_and_refuses_more_than_30_megabytes(http):
    assert (await mail(http, compress="gzip")).status == 202
    assert (await mail(http, {"subject": "x" * 30_000_000}, compress="gzip")).status == 413


async def test_sendgrid_agrees_with_its_spec(http):
    document = spec("sendgrid_mail_send.json")
    request = document["components"]["requestBodies"]["PostMailSend"]["content"]["application/json"]
    requests = validator(document, request["schema"])
    errors = validator(document, {"$ref": "#/components/schemas/ErrorResponse"})
    assert requests.is_valid(MAIL)
    for changes, _ in BREAK_THE_SCHEMA:
        assert not requests.is_valid(changed(MAIL, changes))
        errors.validate(await (await mail(http, changes)).json())
    errors.validate(await (await mail(http, key="other")).json())


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"To": None}, 21604),
        ({"To": "555"}, 21211),
        ({"From": None}, 21603),
        ({"From": "Far too long a name"}, 21212),
        ({"MessagingServiceSid": "MG1"}, 21705),
        ({"Body": ""}, 21602),
        ({"Body": "x" * 1601}, 21617),
        ({"ValidityPeriod": 0}, 21626),
        ({"ValidityPeriod": 36_001}, 21626),
        ({"ValidityPeriod": 1.5}, 21626),
        ({"StatusCallback": "https://under_score.example.com/"}, 21609),
        ({"RiskCheck": "maybe"}, 20001),
    ],
)
async def test_twilio_refuses_with_its_code(http, changes, code):
    response = await text(http, changes)
    error = await response.json()
    assert (response.status, error["status"], error["code"]) == (400, 400, code)
    assert error.keys() == {"code", "message", "more_info", "status"}


@pytest.mark.parametrize(
    ("changes", "status", "segments"),
    [
        ({"Body": "x" * 160, "ValidityPeriod": 36_000}, "queued", "1"),
        ({"Body": "x" * 159 + "€", "From": "Shop"}, "queued", "2"),
        ({"Body": "ç" * 1600, "StatusCallback": "https://example.com/a_b?c=1#rc=3"}, "queued", "24"),
        ({"From": None, "MessagingServiceSid": SERVICE}, "accepted", "0"),
    ],
)
async def test_twilio_accepts_up_to_its_limits(http, changes, status, segments):
    response = await text(http, changes)
    message = await response.json()
    assert (response.status, message["status"], message["num_segments"]) == (201, status, segments)


async def test_twilio_agrees_with_its_spec(http):
    document = spec("twilio_create_message.json")
    schema = document["components"]["schemas"]["api.v2010.account.message"]
    for changes in ({}, {"From": None, "MessagingServiceSid": SERVICE}):
        message = await (await text(http, changes)).json()
        validator(document, schema).validate(message)
        assert message.keys() == schema["properties"].keys()


async def test_the_twilio_sdk_reads_the_answers(http):
    client = Client(ACCOUNT, "token")
    client.api.base_url = str(http.make_url(""))
    client.region = client.edge = None
    message = await asyncio.to_thread(client.messages.create, TEXT["To"], from_=TEXT["From"], body="Grüße")
    assert (message.sid[:2], message.body) == ("SM", "Grüße")
    assert abs(message.date_created.timestamp() - time.time()) < 60
    with pytest.raises(TwilioRestException) as refusal:
        await asyncio.to_thread(client.messages.create, "555", from_=TEXT["From"], body="x")
    assert refusal.value.code == 21211
    entry = (await logged(http))[0]
    assert (entry["to"], entry["text"], entry["body"]) == (TEXT["To"], "Grüße", TEXT)


async def test_signed_hooks_need_a_fresh_signature_of_the_same_body(http):
    async def status(headers):
        return (await http.post("/hooks/signed-chat", data="{}", headers=headers)).status

    assert await status(signature("{}")) == 200
    assert await status({}) == 401
    assert await status(signature("[]")) == 401
    assert await status(signature("{}", age=600)) == 401
    assert await status(signature("{}", key=b"other")) == 401
    entry = (await logged(http))[0]
    assert (entry["to"], entry["headers"]["webhook-id"]) == ("signed-chat", "msg_1")
    assert "webhook-timestamp" in entry["headers"]


@pytest.mark.parametrize(
    "body", [b"", b"{", b'"\xff"', b"[" * 100_000], ids=["empty", "cut", "bytes", "deep"]
)
async def test_a_malformed_body_is_refused_and_the_log_stays_readable(http, body):
    headers = {"Authorization": "Bearer SG.key", "Content-Type": "application/json"}
    for path in ("/v3/mail/send", "/hooks/chat"):
        assert (await http.post(path, data=body, headers=headers)).status == 400
    assert [entry["body"] for entry in await logged(http)] == [body.decode(errors="replace")] * 2


async def test_a_request_is_logged_before_its_latency(http):
    await behave(http, "webhook", latency=3600)
    pending = asyncio.ensure_future(hook(http))
    async with asyncio.timeout(30):
        while not (entries := await logged(http)):
            pass
    assert not pending.done()
    assert (entries[0]["status"], entries[0]["accepted"]) == (200, True)
    pending.cancel()


async def test_latency_delays_the_answer(http):
    await behave(http, "twilio", latency=0.1)
    began = time.monotonic()
    assert (await text(http)).status == 201
    assert time.monotonic() - began >= 0.099


async def test_a_fault_has_the_providers_shape_and_spares_the_others(http):
    await behave(http, "sendgrid", status=429, retry_after=30)
    response = await mail(http)
    assert (response.status, list(await response.json())) == (429, ["errors"])
    assert 25 < int(response.headers["X-RateLimit-Reset"]) - time.time() <= 31
    assert (await text(http)).status == 201

    await behave(http, "twilio", status=429, retry_after=2)
    response = await text(http)
    assert ((await response.json())["code"], response.headers["Retry-After"]) == (20429, "2")
    await behave(http, "twilio", code=21610)
    response = await text(http)
    assert (response.status, (await response.json())["code"]) == (400, 21610)


async def test_a_dropped_connection_has_accepted_the_message(http):
    await behave(http, "sendgrid", drop=True)
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await mail(http)
    assert [(entry["status"], entry["accepted"]) for entry in await logged(http)] == [(0, True)]


async def test_after_and_times_count_only_the_matching_address(http):
    await behave(http, "webhook", status=503, to="a", after=1, times=2)
    statuses = [(await hook(http, name)).status for name in "babaaba"]
    assert statuses == [200, 200, 200, 503, 503, 200, 200]


async def test_an_invalid_request_does_not_use_up_a_fault(http):
    await behave(http, "sendgrid", status=500, times=1)
    assert [(await mail(http, key=key)).status for key in ("other", "SG.key", "SG.key")] == [401, 500, 202]


async def test_rate_throttles_the_excess_until_the_second_has_passed(http):
    await behave(http, "webhook", rate=3)
    began = time.monotonic()
    responses = await asyncio.gather(*(hook(http) for _ in range(5)))
    assert sorted(response.status for response in responses) == [200, 200, 200, 429, 429]
    async with asyncio.timeout(30):
        while (await hook(http)).status == 429:
            pass
    assert time.monotonic() - began >= 1


@pytest.mark.parametrize(
    "behaviour", [{"latncy": 1}, {"latency": -1}, {"status": 42}, {"drop": True, "status": 500}, []]
)
async def test_a_mistaken_behaviour_is_refused(http, behaviour):
    assert (await http.put("/_sim/behaviour/sendgrid", json=behaviour)).status == 400
    assert (await mail(http)).status == 202


async def test_a_mistaken_provider_or_position_is_refused(http):
    assert (await http.put("/_sim/behaviour/pigeon", json={})).status == 404
    assert (await http.get("/_sim/requests?provider=pigeon")).status == 404
    assert (await http.get("/_sim/requests?since=x")).status == 400


async def test_the_log_filters_counts_and_clears(http):
    await behave(http, "twilio", status=500)
    for send in (mail, text, mail):
        await send(http)
    assert [entry["seq"] for entry in await logged(http, provider="sendgrid", since=1)] == [3]
    counts = await (await http.get("/_sim/counts")).json()
    assert counts["sendgrid"] == {"requests": 2, "accepted": 2}
    assert counts["twilio"] == {"requests": 1, "accepted": 0}

    await http.delete("/_sim/requests")
    await http.delete("/_sim/behaviour")
    await text(http)
    assert [(entry["seq"], entry["status"]) for entry in await logged(http)] == [(4, 201)]
    assert (await (await http.get("/_sim/counts")).json())["twilio"] == {"requests": 1, "accepted": 1}


@pytest.mark.parametrize("limit", [{"max_entries": 2}, {"max_bytes": 4}])
def test_a_full_log_keeps_the_newest_and_counts_all(limit):
    log = Log(["webhook"], **limit)
    for _ in range(5):
        log.add("webhook", 200, True, "chat", None, b"{}")
    assert [entry.seq for entry in log.since(0)] == [4, 5]
    assert log.counts["webhook"].accepted == 5


async def test_receipts_that_could_not_be_posted_or_signed_are_refused(http):
    for url in ("not a URL", str(http.make_url("/"))):
        assert (await http.put("/_sim/receipts", json={"sendgrid_url": url})).status == 400


async def test_fcm_takes_both_spellings_and_refuses_a_bad_message(tmp_path):
    write_service_account(file := tmp_path / "fcm.json", "unused")
    simulators = Simulators({"FCM_CREDENTIALS_FILE": str(file)})
    simulators.providers["fcm"].expiries["Bearer good"] = time.time() + 600
    async with TestClient(TestServer(simulators.application())) as http:

        async def status(token="good", **fields):
            path, headers = (
                "/v1/projects/postbell-sandbox/messages:send",
                {"Authorization": f"Bearer {token}"},
            )
            return (await http.post(path, json={"message": {"token": "t"} | fields}, headers=headers)).status

        assert (
            await status(android={"collapseKey": "a"}) == await status(android={"collapse_key": "a"}) == 200
        )
        assert await status("bad") == 401
        for data in ({"id": 7}, {"from": "me"}, {"big": "x" * 4096}):
            assert await status(data=data) == 400
        assert await status(android={"colapse_key": "a"}) == 400


async def test_the_module_serves_with_credentials_from_the_environment():
    port = free_ports(["simulators"])["simulators"]
    command = [sys.executable, "-m", "postbell.sandbox.simulators", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | CREDENTIALS) as process:
        try:
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http, asyncio.timeout(60):
                while process.poll() is None:
                    try:
                        assert (await mail(http)).status == 202
                        break
                    except aiohttp.ClientConnectorError:
                        await asyncio.sleep(0.02)
        finally:
            process.terminate()
    assert process.returncode == 0
