"""Whatever a provider posts or answers, Postbell stores it or refuses it, and never fails on it."""

import gzip
from urllib.parse import urlencode

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from postbell.delivery.providers import PROVIDERS
from postbell.delivery.providers.base import Callback, CallFailed, Unsigned
from postbell.delivery.providers.http import MAX_REPLY_BYTES
from postbell.sandbox.simulators.signing import sendgrid_headers, twilio_headers

from .arbitrary import MARK, as_json, changed, damaged, examples, holds, texts, values
from .harness import shipped
from .test_providers_rig import message

pytest_plugins = ["tests.test_providers_rig"]
PUBLIC = "https://notify.example.com"
EVENT = {"event": "bounce", "email": f"{MARK}@example.com", "timestamp": 1_700_000_000, "reason": MARK}
FORM = {"MessageSid": "SM1", "MessageStatus": "failed", "To": "+12025550111", "ErrorCode": "30006"}
DEEP = b"[" * 5000 + b"]" * 5000
encodable = texts.filter(lambda text: "\ud800" not in text)
forms = st.dictionaries(
    st.sampled_from([*FORM, "From", "Body", "OptOutType", "SmsStatus"]),
    encodable | st.sampled_from(["received", "STOP"]),
    max_size=3,
)


async def test_any_signed_callback_is_stored_or_refused(shop):
    shop.configure(public_url=PUBLIC)
    await shop.start()
    await shop.emit(shipped("1"))
    await shop.settled(1)
    await shop.stop()  # the roles draw from `random`, which Hypothesis watches
    api = await shop.serve_api()
    ours = str(shop.notifications()[0]["notification_id"])
    events = (
        changed(EVENT | {"postbell_id": ours}, "sg_event_id", "type", "status", "postbell_attempt") | values
    )

    async def check(path, body, headers):
        async with api.session.post(path, data=body, headers=headers) as reply:
            assert reply.status in (204, 400)
            assert MARK not in await reply.text()

    @examples(120)
    @given(damaged(st.lists(events, max_size=3).map(as_json)), forms, st.integers(0))
    async def post(body, changes, number):
        await check("/callbacks/sendgrid", body, sendgrid_headers(shop.env, body))
        form = FORM | {"MessageSid": f"SM{number}"} | changes
        path = f"/callbacks/twilio?id={ours}&attempt={number}"
        await check(path, urlencode(form), twilio_headers(shop.env, PUBLIC + path, form))

    await holds(post)
    await check("/callbacks/sendgrid", DEEP, sendgrid_headers(shop.env, DEEP))
    stored = shop.sql("SELECT * FROM audit.receipts")
    assert {row["provider"] for row in stored} == {"sendgrid", "twilio"}
    assert MARK not in str(stored)


@examples(150)
@given(
    st.sampled_from(list(PROVIDERS)),
    st.sampled_from([PUBLIC, "http://host:port", "http://[", "http://"]),
    st.sampled_from(["", "?bodySHA256=", "?bodySHA256=0", "?id=%ff", "?&&="]),
    texts,
    damaged(st.sampled_from([as_json([EVENT]), urlencode(FORM).encode(), b""])),
)
async def test_no_unsigned_callback_is_read(rig, kind, origin, query, signature, body):
    names = [f"X-Twilio-{name}" for name in ("Signature", "Email-Event-Webhook-Signature")]
    headers = CIMultiDict(dict.fromkeys(names, signature))
    headers["X-Twilio-Email-Event-Webhook-Timestamp"] = signature
    settings = None if kind == "in_app" else rig.settings(kind)
    with pytest.raises(Unsigned):
        PROVIDERS[kind].read_receipts(settings, Callback(f"{origin}/callbacks/p{query}", headers, body))


@pytest.mark.parametrize("kind", ["sendgrid", "twilio", "fcm"])
async def test_a_reply_that_cannot_be_read_counts_as_its_status_says(rig, kind):
    answer = {}

    async def reply(request):
        return web.Response(**answer)

    app = web.Application()
    app.router.add_post("/{path:.*}", reply)
    async with TestServer(app) as server:
        provider = rig.provider(kind, base_url=str(server.make_url("")))
        for body in (DEEP, b'{"sid": "\xff", "code": "\xff", "errors": "\xff"}', b"null", b"7"):
            answer = {"status": 200, "body": body}
            assert await provider.send(message(kind)) is None
            waits = {"Retry-After": "1 Jan 99999999999 00:00 GMT", "X-RateLimit-Reset": "9" * 5000}
            answer = {"status": 429, "body": body, "headers": waits}
            with pytest.raises(CallFailed) as raised:
                await provider.send(message(kind))
            assert raised.value.outcome == "throttled"
        answer = {
            "body": gzip.compress(bytes(100 * MAX_REPLY_BYTES)),
            "headers": {"Content-Encoding": "gzip"},
        }
        assert len((await provider.post(server.make_url("/"), {}, b"")).body) == MAX_REPLY_BYTES
