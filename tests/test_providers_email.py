"""SendGrid and SMTP: the mail that is built, SMTP's answers, and its pool."""

import asyncio
import ssl
from base64 import b64encode
from email import message_from_string, policy
from email.header import decode_header, make_header

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP

from postbell.delivery.providers.base import Misconfigured, Refused, Throttled, Unavailable, Unsendable
from postbell.schema.receipt import Effect

from .test_providers_rig import failure, message
from .test_simulators import spec, validator

pytest_plugins = ["tests.test_providers_rig"]
both = pytest.mark.parametrize("kind", ["sendgrid", "smtp"])

BYTES = bytes(range(256))
FILE = {"filename": "Rechnung März.pdf", "content": b64encode(BYTES).decode(), "type": "application/pdf"}
LOGO = FILE | {"filename": "logo.png", "type": "image/png", "content_id": "logo"}
FULL = {
    "subject": "Grüße, 世界",
    "text": ".\nשלום",
    "html": '<img src="cid:logo">',
    "reply_to": "Hülfe <help@example.com>",
    "attachments": [FILE, LOGO],
}
LINK = "https://notify.example.com/unsubscribe/" + "a_b-" * 60
UNSUBSCRIBE = {"List-Unsubscribe": f"<{LINK}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}


def parsed(entry):
    return message_from_string(entry["body"], policy=policy.default)


async def test_sendgrid_gets_every_part(rig):
    mail = message("sendgrid", FULL, name="Müller, Zoë; MD", unsubscribe_url=LINK)
    body = (await rig.sent(mail, **{"from": "Läden, Inc. <shop@example.com>"}))["body"]
    assert body["personalizations"] == [{"to": [{"name": "Müller Zoë MD", "email": "ann@example.com"}]}]
    assert (body["from"]["name"], body["reply_to"]["name"]) == ("Läden, Inc.", "Hülfe")
    assert body["attachments"] == [FILE | {"disposition": "attachment"}, LOGO | {"disposition": "inline"}]
    assert body["headers"] == UNSUBSCRIBE


async def test_the_sendgrid_request_agrees_with_its_spec(rig):
    document = spec("sendgrid_mail_send.json")
    schema = document["components"]["requestBodies"]["PostMailSend"]["content"]["application/json"]["schema"]
    body = (await rig.sent(message("sendgrid", FULL, name="Ann", unsubscribe_url=LINK)))["body"]
    del body["custom_args"]  # the spec says a string here, and an object everywhere else
    assert validator(document, schema).is_valid(body)


async def test_sendgrid_keeps_its_connection_and_no_header_of_an_earlier_mail(rig):
    seen = []

    async def accept(request):
        seen.append((request.transport, "headers" in await request.json()))
        return web.Response(status=202)

    provider = rig.provider("sendgrid", base_url=await rig.serve(accept))
    await provider.send(message("sendgrid", unsubscribe_url=LINK))
    await provider.send(message("sendgrid"))
    assert seen == [(seen[0][0], True), (seen[0][0], False)]


async def test_smtp_gets_every_part_in_seven_bits(rig):
    mail = message("smtp", FULL, name='Müller, "Zoë"', to="zoe@straße.example", unsubscribe_url=LINK)
    entry = await rig.sent(mail, **{"from": 'Shop, "Inc." Ltd <shop@example.com>'})
    assert entry["body"].isascii()
    assert [entry[part] for part in ("subject", "text", "html")] == list(FULL.values())[:3]
    assert entry["to"] == "zoe@xn--strae-oqa.example"
    got = parsed(entry)
    names = [
        address.display_name for header in ("From", "To", "Reply-To") for address in got[header].addresses
    ]
    assert names == ['Shop, "Inc." Ltd', 'Müller, "Zoë"', "Hülfe"]
    kinds = [part.get_content_subtype() for part in got.walk()]
    assert kinds == ["mixed", "alternative", "plain", "related", "html", "png", "pdf"]
    *_, logo, file = got.walk()
    assert (logo["Content-ID"], file.get_filename(), file.get_content()) == (
        "<logo>",
        FILE["filename"],
        BYTES,
    )
    for name, value in UNSUBSCRIBE.items():
        assert f"\r\n{name}: {value}\r\n" in entry["body"]


@pytest.mark.parametrize("parts", [{"text": "", "html": "<p>"}, {}], ids=["html", "text"])
async def test_smtp_attaches_to_a_single_body(rig, parts):
    attachments = [FILE | {"type": "message/rfc822"}, LOGO]
    entry = await rig.sent(message("smtp", parts | {"attachments": attachments}))
    assert entry["html"] or entry["text"]
    assert [part.get_content() for part in parsed(entry).walk() if part.get_filename()] == [BYTES] * 2


@pytest.mark.parametrize(
    "text",
    ["--=_alternative--\nrest", "a\n--=_mixed\n\nb", ".\n.\n..", "=3D = end \n\ttab\t", "é" * 999, "\0\x1b"],
)
async def test_a_body_reaches_smtp_as_the_text_that_it_is(rig, text):
    entry = await rig.sent(message("smtp", {"text": text, "html": text, "attachments": [FILE]}))
    assert (entry["text"], entry["html"]) == (text, text)
    assert [part.get_content_subtype() for part in parsed(entry).walk()][2:] == ["plain", "html", "pdf"]
    assert not [defect for part in parsed(entry).walk() for defect in part.defects]
    assert max(map(len, entry["body"].split("\r\n"))) < 100


async def test_long_lines_and_international_local_parts_reach_smtp(rig):
    parts = {"subject": "s" * 2000, "text": "x" * 5000}
    entry = await rig.sent(message("smtp", parts, to="zoë@example.com", name="世" * 256))
    assert (entry["to"], entry["subject"], entry["text"]) == ("zoë@example.com", *parts.values())
    assert str(make_header(decode_header(entry["headers"]["to"].rpartition(" <")[0]))) == "世" * 256


@both
async def test_reply_to_comes_from_the_settings_unless_the_template_has_one(rig, kind):
    for parts, expected in [
        ({"reply_to": ""}, "desk@example.com"),
        ({"reply_to": "me@example.com"}, "me@example.com"),
    ]:
        entry = await rig.sent(message(kind, parts), reply_to="desk@example.com")
        assert (
            entry["headers"]["reply-to"] if kind == "smtp" else entry["body"]["reply_to"]["email"]
        ) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Hi\r\nBcc: eve@example.com",
        "Hi\u2028Bcc: eve@example.com\0",
        "=?utf-8?q?Hi=0D=0ABcc:_eve@example.com?=",
        'Hi" <eve@example.com>, "\\',
    ],
)
async def test_no_text_adds_a_header_or_an_address(rig, text):
    parts = {"subject": text, "attachments": [FILE | {"filename": text}]}
    entry = await rig.sent(message("smtp", parts, name=text))
    assert not any("bcc" in part for part in parsed(entry).walk())
    assert [address.addr_spec for address in parsed(entry)["To"].addresses] == ["ann@example.com"]
    body = (await rig.sent(message("sendgrid", parts, name=text)))["body"]
    texts = body["subject"], body["personalizations"][0]["to"][0]["name"], body["attachments"][0]["filename"]
    assert "".join(texts).isprintable()


@both
@pytest.mark.parametrize(
    ("parts", "to"),
    [
        ({"reply_to": "a@example.com\r\nBcc: <eve@example.com>"}, None),
        ({"reply_to": "a@example.com, eve@example.com"}, None),
        ({}, "group:eve@example.com"),
        ({"subject": "\n"}, None),
        ({"text": ""}, None),
        ({"attachments": [FILE | {"content": "eve!"}]}, None),
        ({"attachments": [FILE | {"type": "a/b\r\nX: eve"}]}, None),
        ({"attachments": [LOGO | {"content_id": "eve>\n"}]}, None),
    ],
)
async def test_a_mail_that_cannot_be_sent_makes_no_call_and_is_not_quoted(rig, kind, parts, to):
    error = await failure(rig.provider(kind), message(kind, parts, to=to))
    assert type(error) is Unsendable
    assert "eve" not in str(error)
    assert not await rig.calls()


async def test_the_message_id_is_the_same_on_every_attempt(rig):
    mail = message("smtp")
    first = await rig.sent(mail)
    mail.notification.attempt += 1
    ids = {entry["headers"]["message-id"] for entry in (first, await rig.sent(mail))}
    assert ids == {f"<{mail.notification.id}@example.com>"}


@pytest.mark.parametrize(
    ("behaviour", "expected", "effect"),
    [
        ({"code": 550}, Refused, Effect.DEAD),
        ({"code": 550, "message": "User unknown in relay recipient table"}, Refused, Effect.DEAD),
        ({"code": 550, "reason": "5.7.1"}, Refused, None),
        ({"code": 554, "reason": "5.1.1"}, Refused, None),  # after DATA
        ({"code": 553, "reason": "5.1.8"}, Misconfigured, None),
        ({"code": 550, "reason": "5.1.0", "message": "Sender address rejected"}, Misconfigured, None),
        ({"code": 550, "reason": "5.7.1", "message": "Relay access denied"}, Misconfigured, None),
        ({"code": 530}, Misconfigured, None),
        ({"code": 421}, Unavailable, None),
        ({"code": 454, "message": "Throttling failure"}, Throttled, None),
    ],
)
async def test_only_a_bad_mailbox_at_rcpt_kills_an_address(rig, behaviour, expected, effect):
    await rig.behave("smtp", **behaviour)
    error = await failure(rig.provider("smtp"), message("smtp"))
    assert (type(error), error.effect) == (expected, effect)


async def test_waiting_for_our_own_pool_uses_no_attempt(rig):
    provider = rig.provider("smtp", connections=1, timeout=2)
    await rig.behave("smtp", latency=30)
    busy = asyncio.create_task(provider.send(message("smtp")))
    await rig.reaches("smtp", 1)
    assert type(await failure(provider, message("smtp"))) is Throttled
    busy.cancel()


class Relay:
    """A server without STARTTLS or a login, which can tire of a connection after one mail."""

    def __init__(self, tires=None):
        self.tires, self.peers = tires, []

    async def provider(self, rig, context=None, **changes):
        server = await asyncio.get_running_loop().create_server(
            lambda: SMTP(self, hostname="localhost"), "127.0.0.1", ssl=context
        )
        rig.stack.callback(server.close)
        port = server.sockets[0].getsockname()[1]
        return rig.provider("smtp", port=port, username=None, password=None, **changes)

    async def handle_MAIL(self, server, session, envelope, address, options):  # noqa: N802
        if self.tires and session.peer in self.peers:
            if self.tires == "hangs up":
                server.transport.abort()
            return "421 4.4.2 Idle for too long"
        envelope.mail_from = address
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.peers.append(session.peer)
        return "250 OK"


@pytest.mark.parametrize(("tires", "connections"), [(None, 1), ("says so", 3), ("hangs up", 3)])
async def test_a_connection_is_reused_and_a_stale_one_costs_no_attempt(rig, tires, connections):
    relay = Relay(tires)
    provider = await relay.provider(rig, tls="none")
    for _ in range(3):
        await provider.send(message("smtp"))
    assert (len(relay.peers), len(set(relay.peers))) == (3, connections)


async def test_without_starttls_nothing_goes_in_the_clear(rig):
    relay = Relay()
    assert type(await failure(await relay.provider(rig), message("smtp"))) is Misconfigured
    assert not relay.peers


async def test_implicit_tls_is_spoken_and_verified(rig, simulator_process):
    relay, context = Relay(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(simulator_process.key_and_certificate)
    await (await relay.provider(rig, context, tls="tls")).send(message("smtp"))
    distrustful = await relay.provider(rig, context, tls="tls", ca_file=None)
    assert type(await failure(distrustful, message("smtp"))) is Unavailable
    assert len(relay.peers) == 1


async def test_an_address_that_the_server_cannot_carry_is_refused_but_not_dead(rig):
    error = await failure(await Relay().provider(rig, tls="none"), message("smtp", to="zoë@example.com"))
    assert (type(error), error.effect) == (Refused, None)
