"""Reading SendGrid's and Twilio's callbacks, forged here and posted by the simulators."""

import json
from urllib.parse import urlencode

import pytest
from aiohttp import web
from multidict import CIMultiDict

from postbell.delivery.providers import PROVIDERS
from postbell.delivery.providers.base import Callback, Unsigned
from postbell.sandbox.simulators.receipts import is_loopback
from postbell.sandbox.simulators.signing import sendgrid_headers, twilio_headers
from postbell.schema.receipt import Effect, Receipt, Status

from .harness import eventually
from .test_providers_rig import ADDRESSES, REMOTE, message, public

pytest_plugins = ["tests.test_providers_rig"]
ID = "01890a5d-ac96-774b-8cce-b302099a8057"
URL = f"https://notify.example.com:4433/callbacks/sms?id={ID}&attempt=2"
EVENT = {"sg_event_id": "e1", "email": "ann@example.com", "timestamp": 1_700_000_000, "event": "delivered"}
STATUS = {"MessageSid": "SM1", "MessageStatus": "delivered", "To": "+12025550123", "ErrorCode": ""}
SIGNATURE, TIMESTAMP = (f"X-Twilio-Email-Event-Webhook-{name}" for name in ("Signature", "Timestamp"))


def read(rig, kind, headers, body, url=URL, **settings):
    return PROVIDERS[kind].read_receipts(
        rig.settings(kind, **settings), Callback(url, CIMultiDict(headers), body)
    )


def events(rig, batch):
    body = json.dumps(batch).encode()
    return read(rig, "sendgrid", sendgrid_headers(rig.env, body), body)


def statuses(rig, form, signed=URL):
    return read(rig, "twilio", twilio_headers(rig.env, signed, form), urlencode(form).encode())


async def test_sendgrids_public_vectors_pass(rig):
    for case in public("vectors/sendgrid_event_webhook.json")["cases"]:
        request = {SIGNATURE: case["signature"], TIMESTAMP: case["timestamp"]}, case["payload"].encode()
        if case["valid"]:
            (receipt,) = read(rig, "sendgrid", *request, webhook_key=case["public_key"])
            assert (receipt.address, receipt.effect) == ("hello@world.com", Effect.DEAD)
        else:
            with pytest.raises(Unsigned):
                read(rig, "sendgrid", *request, webhook_key=case["public_key"])


async def test_twilios_public_vectors_pass_until_their_body_is_changed(rig):
    vectors = public("vectors/twilio_signature.json")
    for case in vectors["cases"]:
        body = (case.get("body") or urlencode([tuple(pair) for pair in case["params"]])).encode()
        headers, rest = {"x-twilio-signature": case["signature"]}, {"auth_token": vectors["auth_token"]}
        assert read(rig, "twilio", headers, body, case["received_url"], **rest) == []
        with pytest.raises(Unsigned):
            read(rig, "twilio", headers, body + b"0", case["received_url"], **rest)


@pytest.mark.parametrize("kind", REMOTE)
@pytest.mark.parametrize("signature", [None, "", "é", "not base64!"])
async def test_a_missing_or_malformed_signature_is_refused(rig, kind, signature):
    headers = (
        {} if signature is None else {SIGNATURE: signature, TIMESTAMP: "1", "X-Twilio-Signature": signature}
    )
    with pytest.raises(Unsigned):
        read(rig, kind, headers, b"\xff[]")


async def test_without_a_webhook_key_nothing_from_sendgrid_is_believed(rig):
    with pytest.raises(Unsigned):
        read(rig, "sendgrid", sendgrid_headers(rig.env, b"[]"), b"[]", webhook_key=None)


@pytest.mark.parametrize(
    ("event", "status", "effect"),
    [
        ({"event": "processed"}, Status.SENT, None),
        ({"event": "delivered"}, Status.DELIVERED, None),
        ({"event": "deferred"}, Status.OTHER, None),
        ({"event": "something_new"}, Status.OTHER, None),
        ({"event": "bounce", "type": "bounce", "reason": "no ann@example.com"}, Status.BOUNCED, Effect.DEAD),
        ({"event": "bounce", "type": "blocked"}, Status.UNDELIVERED, None),
        ({"event": "dropped", "reason": "Bounced Address"}, Status.BOUNCED, Effect.DEAD),
        ({"event": "dropped", "reason": "Unsubscribed Address"}, Status.UNDELIVERED, Effect.UNSUBSCRIBE),
        ({"event": "dropped", "reason": "Spam Reporting Address"}, Status.UNDELIVERED, Effect.SPAM),
        ({"event": "dropped", "reason": "Quota of ann@example.com"}, Status.UNDELIVERED, None),
        ({"event": "spamreport"}, Status.OTHER, Effect.SPAM),
        ({"event": "unsubscribe"}, Status.OTHER, Effect.UNSUBSCRIBE),
        ({"event": "group_resubscribe"}, Status.OTHER, Effect.RESUBSCRIBE),
    ],
)
async def test_a_sendgrid_event_keeps_its_meaning_but_not_its_words(rig, event, status, effect):
    (receipt,) = events(rig, [EVENT | event | {"postbell_id": ID, "postbell_attempt": "2"}])
    assert receipt == Receipt("e1", status, receipt.detail, ID, 2, 1_700_000_000, "ann@example.com", effect)
    assert "ann" not in receipt.detail


async def test_a_late_bounce_with_only_an_email_has_a_steady_id(rig):
    bounce = {"event": "bounce", "email": "ann@example.com", "status": "5.1.1"}
    first, repeat, other = events(rig, [bounce, bounce, bounce | {"email": "bob@example.com"}])
    assert first == Receipt(
        repeat.id, Status.BOUNCED, "bounce 5.1.1", address=bounce["email"], effect=Effect.DEAD
    )
    assert other.id != first.id


async def test_an_unreadable_event_loses_no_others_and_a_foreign_id_is_not_ours(rig):
    foreign = EVENT | {"postbell_id": "order-7", "postbell_attempt": 10**30}
    (receipt,) = events(rig, [7, {}, EVENT | {"email": "\0"}, EVENT | {"timestamp": 1e99}, foreign])
    assert (receipt.status, receipt.notification_id, receipt.attempt) == (Status.DELIVERED, None, None)
    with pytest.raises(ValueError, match="list of events"):
        events(rig, EVENT)


async def test_twilio_may_sign_with_or_without_the_port_but_not_another_body_or_id(rig):
    expected = [Receipt("SM1:delivered", Status.DELIVERED, "delivered", ID, 2, address=STATUS["To"])]
    assert statuses(rig, STATUS) == statuses(rig, STATUS, signed=URL.replace(":4433", "")) == expected
    with pytest.raises(Unsigned):
        read(rig, "twilio", twilio_headers(rig.env, URL, STATUS), urlencode(STATUS | {"To": "+1"}).encode())
    with pytest.raises(Unsigned):
        statuses(rig, STATUS, signed=URL.replace("attempt=2", "attempt=1"))


@pytest.mark.parametrize(
    ("word", "code", "status", "effect"),
    [
        ("sending", "", Status.OTHER, None),
        ("sent", "", Status.SENT, None),
        ("undelivered", "30006", Status.BOUNCED, Effect.DEAD),
        ("undelivered", "30005", Status.UNDELIVERED, None),
        ("failed", "21610", Status.UNDELIVERED, Effect.STOP),
        ("failed", "39999", Status.UNDELIVERED, None),
    ],
)
async def test_a_twilio_status_keeps_its_meaning(rig, word, code, status, effect):
    (receipt,) = statuses(rig, STATUS | {"MessageStatus": word, "ErrorCode": code})
    assert (receipt.id, receipt.status, receipt.effect) == (f"SM1:{word}", status, effect)


@pytest.mark.parametrize(
    ("fields", "effects"),
    [
        ({"Body": " stop\n"}, [Effect.STOP]),
        ({"Body": "Unstop"}, [Effect.START]),
        ({"Body": "Arrêt", "OptOutType": "STOP"}, [Effect.STOP]),
        ({"Body": "cancel", "OptOutType": "HELP"}, []),
        ({"Body": "Please stop by"}, []),
    ],
)
async def test_an_inbound_keyword_is_about_its_senders_address_alone(rig, fields, effects):
    form = {"MessageSid": "SM2", "SmsStatus": "received", "From": "+12025550123", "To": "+12025550100"}
    found = [(each.effect, each.address, each.notification_id) for each in statuses(rig, form | fields)]
    assert found == [(effect, "+12025550123", None) for effect in effects]


@pytest.mark.parametrize("kind", ["sendgrid", "twilio"])
async def test_the_simulator_posts_signed_receipts_only_while_switched_on(rig, kind):
    receipts = []

    async def take(request):
        receipts.extend(read(rig, kind, request.headers, await request.read(), origin + request.raw_path))
        return web.Response()

    origin = await rig.serve(take)
    provider, switches = rig.provider(kind), {"sendgrid_url": f"{origin}/callbacks/x", "twilio": True}
    unreported, reported = (message(kind, callback_url=switches["sendgrid_url"]) for _ in range(2))
    await rig.session.put("/_sim/receipts", json=switches)
    await rig.heal()
    await provider.send(unreported)
    await rig.session.put("/_sim/receipts", json=switches)
    await provider.send(reported)
    await eventually(lambda: len(receipts) >= 2, within=10)
    about = (reported.notification.id, 1, ADDRESSES[kind])
    found = [(each.status, each.notification_id, each.attempt, each.address) for each in receipts]
    assert found == [(Status.SENT, *about), (Status.DELIVERED, *about)]


def test_only_loopback_urls_get_receipts():
    assert all(map(is_loopback, ["http://127.0.0.1:1/a", "https://localhost/", "http://[::1]/"]))
    others = [
        "http://example.com/",
        "http://127.0.0.1.example/",
        "http://localhost@example.com/",
        "//localhost",
        "[",
    ]
    assert not any(map(is_loopback, others))
