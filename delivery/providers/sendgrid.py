"""Email through SendGrid's v3 mail API, and its signed events.

Its client library blocks, opens a connection for each call and can log the key, so the call is ours.
"""

import re
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key
from msgspec import Meta
from pydantic import AfterValidator, HttpUrl
from python_http_client.exceptions import err_dict
from yarl import URL

from ...config.settings import Credential
from ...schema.receipt import Effect, Receipt, Status
from ...store.keyring import Keyring
from .base import Callback, CallFailed, Message, Unsigned
from .http import HttpProvider, Reply
from .mail import Attachment, MailSettings, compose
from .references import read_attempt, read_id

_EVENTS: dict[str, tuple[Status, Effect | None]] = {
    "processed": (Status.SENT, None),
    "delivered": (Status.DELIVERED, None),
    "bounce": (Status.BOUNCED, Effect.DEAD),
    "blocked": (Status.UNDELIVERED, None),
    "dropped": (Status.UNDELIVERED, None),
    "spamreport": (Status.OTHER, Effect.SPAM),
    "unsubscribe": (Status.OTHER, Effect.UNSUBSCRIBE),
    "group_unsubscribe": (Status.OTHER, Effect.UNSUBSCRIBE),
    "group_resubscribe": (Status.OTHER, Effect.RESUBSCRIBE),
}
# A drop's reason says which of SendGrid's own lists holds the address.
_DROPS: dict[str, tuple[Status, Effect | None]] = {
    "bounced address": (Status.BOUNCED, Effect.DEAD),
    "invalid": (Status.BOUNCED, Effect.DEAD),
    "spam reporting address": (Status.UNDELIVERED, Effect.SPAM),
    "unsubscribed address": (Status.UNDELIVERED, Effect.UNSUBSCRIBE),
}
_NOT_IN_A_NAME = re.compile(r"[,;][,; ]*")  # SendGrid refuses a recipient's name that holds either


def _public_key(text: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_der_public_key(b64decode(text)), ec.EllipticCurvePublicKey):
            return key
    raise ValueError("should be the event webhook's verification key, in base64")


def _usable(text: str) -> str:
    _public_key(text)
    return text


class SendGridSettings(MailSettings):
    api_key: Credential
    webhook_key: Annotated[str, AfterValidator(_usable)] | None = None
    base_url: HttpUrl = HttpUrl("https://api.sendgrid.com")


class SendGrid(HttpProvider[SendGridSettings]):
    Settings = SendGridSettings

    def __init__(self, name: str, settings: SendGridSettings, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        self._url = URL(str(settings.base_url)) / "v3/mail/send"
        self._headers = {
            "Authorization": f"Bearer {settings.api_key.get_secret_value()}",
            "Content-Type": "application/json",
        }

    async def send(self, message: Message) -> str | None:
        notification, mail = message.notification, compose(message, self.settings)
        request = _Request(
            [{"to": [_Address(mail.to.email, _NOT_IN_A_NAME.sub(" ", mail.to.name).strip())]}],
            _Address(mail.sender.email, mail.sender.name),
            mail.subject,
            [{"type": "text/" + kind, "value": text} for kind, text in mail.bodies.items()],
            {"postbell_id": notification.id, "postbell_attempt": str(notification.attempt)},
            _Address(mail.reply_to.email, mail.reply_to.name) if mail.reply_to else None,
            list(map(_attachment, mail.attachments)),
            mail.headers,
        )
        reply = await self.post(self._url, self._headers, msgspec.json.encode(request))
        if not reply.ok:
            raise _failure(reply)
        return reply.headers.get("X-Message-Id")

    @classmethod
    def read_receipts(cls, settings: SendGridSettings, callback: Callback) -> list[Receipt]:
        if not settings.webhook_key:
            raise Unsigned
        try:
            signature = b64decode(callback.headers["X-Twilio-Email-Event-Webhook-Signature"])
            signed = callback.headers["X-Twilio-Email-Event-Webhook-Timestamp"].encode() + callback.body
            _public_key(settings.webhook_key).verify(signature, signed, ec.ECDSA(SHA256()))
        except (KeyError, ValueError, InvalidSignature):
            raise Unsigned from None
        try:
            events = msgspec.json.decode(callback.body, type=list[msgspec.Raw])
        except (msgspec.MsgspecError, RecursionError):
            raise ValueError("the body is not a JSON list of events") from None
        receipts = []
        for event in events:
            # Refusing the batch would only bring it back, with the same event in it.
            with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
                receipts.append(_receipt(event))
        return receipts


class _Address(msgspec.Struct, omit_defaults=True, gc=False):
    email: str
    name: str = ""


class _Request(msgspec.Struct, omit_defaults=True, rename={"sender": "from"}):
    personalizations: list[dict[str, list[_Address]]]
    sender: _Address
    subject: str
    content: list[dict[str, str]]
    custom_args: dict[str, str]
    reply_to: _Address | None = None
    attachments: list[dict[str, Any]] = []
    headers: dict[str, str] = {}


def _attachment(attachment: Attachment) -> dict[str, Any]:
    content = b64encode(attachment.content).decode()
    fields = attachment._asdict() | {"content": content, "disposition": attachment.disposition}
    return {key: value for key, value in fields.items() if value}


def _failure(reply: Reply) -> CallFailed:
    words = [err_dict[reply.status].__name__] if reply.status in err_dict else []
    with suppress(LookupError, TypeError):
        words += re.findall(r"^[\w.]{1,80}$", reply.json()["errors"][0]["field"])
    failure = reply.failure(" ".join(words))
    if reply.status == 429 and (reset := reply.headers.get("X-RateLimit-Reset", "")).isdecimal():
        failure.retry_after = failure.retry_after or float(reset) - time.time()
    return failure


_Line = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f]{0,320}\Z")]


class _Event(msgspec.Struct):
    event: Annotated[str, Meta(pattern=r"\A\w{1,40}\Z")]
    sg_event_id: _Line | None = None
    email: _Line | None = None
    timestamp: Annotated[float, Meta(ge=0, lt=2**34)] | None = None
    type: Any = None
    status: Any = None
    reason: Any = None
    postbell_id: Any = None
    postbell_attempt: Any = None


def _receipt(raw: msgspec.Raw) -> Receipt:
    event = msgspec.json.decode(raw, type=_Event, strict=False)
    name = "blocked" if event.event == "bounce" and event.type not in (None, "bounce") else event.event
    status, effect = _EVENTS.get(name, (Status.OTHER, None))
    words = [name, *re.findall(r"\A\d[\d.]{2,8}\Z", str(event.status))]
    if name == "dropped" and (reason := str(event.reason).lower()) in _DROPS:
        status, effect = _DROPS[reason]
        words.append(f"({reason})")
    return Receipt(
        id=event.sg_event_id or sha256(raw).hexdigest(),
        status=status,
        detail=" ".join(words),
        notification_id=read_id(event.postbell_id),
        attempt=read_attempt(event.postbell_attempt),
        reported_at=event.timestamp,
        address=event.email or None,
        effect=effect,
    )
