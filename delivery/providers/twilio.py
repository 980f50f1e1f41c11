"""SMS through Twilio's SDK, over our own HTTP client: the SDK's ignores its timeout and drops headers."""

import logging
import re
from base64 import b64encode
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from multidict import MultiDict
from pydantic import Field, HttpUrl, model_validator

from ...config.sections import Name
from ...config.settings import Credential, ProviderSettings
from ...schema.fields import Text
from ...schema.receipt import Effect, Receipt, Status
from ...store.keyring import Keyring
from .base import (
    Callback,
    CallFailed,
    Message,
    Misconfigured,
    Refused,
    Throttled,
    Unknown,
    Unsendable,
    Unsigned,
)
from .http import HttpProvider, Reply
from .references import read_attempt, read_id

_MAX_TEXT = 1600
_MAX_VALIDITY = 36_000
MAX_CALLBACK_BYTES = 64 * 1024  # a form is parsed before its signature can be checked
# Without this, Twilio repeats a callback only once, and only if it could not connect.
_CALLBACK_RETRIES = "#rc=3&rp=ct,rt,5xx"

_THROTTLED = {20429, 21611, 30001, 30022}
_OUR_SETUP = {20003, 20005, 21212, 21408, 21603, 21606, 21608, 21609, 21703, 21705, 30002, 30032, 30034}
_EFFECTS = {21610: Effect.STOP, 21211: Effect.DEAD, 21614: Effect.DEAD, 30006: Effect.DEAD}
_STATUSES = {
    "sent": Status.SENT,
    "delivered": Status.DELIVERED,
    "read": Status.DELIVERED,
    "undelivered": Status.UNDELIVERED,
    "failed": Status.UNDELIVERED,
    "canceled": Status.UNDELIVERED,
}
_KEYWORDS = dict.fromkeys(
    ("STOP", "STOPALL", "UNSUBSCRIBE", "CANCEL", "END", "QUIT", "REVOKE", "OPTOUT"), Effect.STOP
) | dict.fromkeys(("START", "UNSTOP", "YES"), Effect.START)


class TwilioSettings(ProviderSettings):
    address = "phone"
    parts = (("text",),)

    account_sid: str = Field(pattern=r"^\w+$")
    auth_token: Credential
    sender: str | None = Field(None, alias="from")
    messaging_service_sid: str | None = None
    senders: dict[Name, Text] = Field({}, description="A number or a Messaging Service SID, by priority.")
    base_url: HttpUrl = HttpUrl("https://api.twilio.com")

    def tiers_named(self) -> list[str]:
        return list(self.senders)

    @model_validator(mode="after")
    def _has_sender(self) -> Self:
        if not (self.sender or self.messaging_service_sid):
            raise ValueError("needs from or messaging_service_sid")
        return self


class Twilio(HttpProvider[TwilioSettings]):
    Settings = TwilioSettings

    def __init__(self, name: str, settings: TwilioSettings, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        # Imported here: the SDK is slow to load, and only an SMS worker needs it.
        from twilio.http import AsyncHttpClient
        from twilio.http.response import Response
        from twilio.rest import Client

        token = settings.auth_token.get_secret_value()
        authorization = {
            "Authorization": "Basic " + b64encode(f"{settings.account_sid}:{token}".encode()).decode()
        }
        post = self.post

        class SharedSession(AsyncHttpClient):  # type: ignore[misc]
            async def request(self, method: str, uri: str, data: Any, headers: Any, **_: object) -> Any:
                reply = await post(uri, headers | authorization, urlencode(data).encode())
                if not reply.ok:
                    raise _failure(reply)
                return Response(reply.status, msgspec.json.encode({"sid": _field(reply, "sid")}).decode())

        client = Client(
            settings.account_sid, token, http_client=SharedSession(logging.getLogger("twilio"), True)
        )
        client.region = client.edge = None  # TWILIO_REGION and TWILIO_EDGE would rewrite base_url
        client.api.base_url = str(settings.base_url).rstrip("/")
        self._messages = client.messages
        senders = {"from_": settings.sender, "messaging_service_sid": settings.messaging_service_sid}
        self._sender = {key: value for key, value in senders.items() if value}
        self._tier_senders = {
            tier: {"messaging_service_sid" if re.fullmatch(r"MG\w{32}", sender) else "from_": sender}
            for tier, sender in settings.senders.items()
        }

    async def send(self, message: Message) -> str | None:
        notification, text = message.notification, message.parts.get("text", "")
        if not text.strip():
            raise Unsendable("text: is empty")
        if len(text) > _MAX_TEXT:
            raise Unsendable(f"text: has {len(text)} characters, and Twilio takes {_MAX_TEXT}")
        options = self._tier_senders.get(notification.priority, self._sender)
        if message.callback_url:
            # Our own id, since a receipt can arrive before the answer that holds Twilio's.
            query = f"?id={notification.id}&attempt={notification.attempt}"
            options = options | {"status_callback": message.callback_url + query + _CALLBACK_RETRIES}
        validity = max(1, min(int(message.lifetime()), _MAX_VALIDITY))
        sent = await self._messages.create_async(
            to=notification.address, body=text, validity_period=validity, **options
        )
        return None if sent.sid is None else str(sent.sid)

    @classmethod
    def read_receipts(cls, settings: TwilioSettings, callback: Callback) -> list[Receipt]:
        from twilio.request_validator import RequestValidator

        if len(callback.body) > MAX_CALLBACK_BYTES:
            raise Unsigned
        body = callback.body.decode(errors="replace")
        form = MultiDict(parse_qsl(body, keep_blank_values=True))
        signature = callback.headers.get("X-Twilio-Signature", "")
        validator = RequestValidator(settings.auth_token.get_secret_value())
        try:
            query = dict(parse_qsl(urlsplit(callback.url).query))
            signed = validator.validate(callback.url, body if "bodySHA256" in query else form, signature)
        except (ValueError, TypeError, AttributeError):  # the SDK's answers to a URL that it does not expect
            signed = False
        if not signed:
            raise Unsigned
        if not (sid := form.get("MessageSid")):
            return []  # not about a message
        status = form.get("MessageStatus") or form.get("SmsStatus") or "received"
        if not re.fullmatch(r"\w{1,64}:\w{1,40}", receipt_id := f"{sid}:{status}"):
            raise ValueError("MessageSid or MessageStatus is malformed")
        if status == "received":
            return _opt_outs(receipt_id, form)
        code = int(form["ErrorCode"]) if re.fullmatch(r"\d{1,9}", form.get("ErrorCode", "")) else 0
        meaning = _STATUSES.get(status, Status.OTHER)
        effect = _EFFECTS.get(code) if meaning is Status.UNDELIVERED else None
        return [
            Receipt(
                id=receipt_id,
                status=Status.BOUNCED if effect is Effect.DEAD else meaning,
                detail=f"{status} code {code}" if code else status,
                notification_id=read_id(query.get("id")),
                attempt=read_attempt(query.get("attempt")),
                address=form.get("To") or None,
                effect=effect,
            )
        ]


def _opt_outs(receipt_id: str, form: MultiDict[str]) -> list[Receipt]:
    """OptOutType comes first: it covers the account's own keywords, in any language."""
    effect = _KEYWORDS.get((form.get("OptOutType") or form.get("Body", "")).strip().upper())
    if not (effect and form.get("From")):
        return []
    return [Receipt(receipt_id, Status.OTHER, f"received {effect}", address=form["From"], effect=effect)]


def _field(reply: Reply, name: str) -> str | int | None:
    value = fields.get(name) if isinstance(fields := reply.json(), dict) else None
    return value if isinstance(value, str | int) else None


def _failure(reply: Reply) -> CallFailed:
    code = _field(reply, "code")
    if not isinstance(code, int):
        code = None
    detail = f"HTTP {reply.status}" + (f" code {code}" if code else "")
    if code in _THROTTLED:
        return Throttled(detail, reply.retry_after())
    if code in _EFFECTS:
        return Refused(detail, effect=_EFFECTS[code])
    if code in _OUR_SETUP:
        return Misconfigured(detail)
    if reply.status in (500, 502):  # Twilio may have queued the message before it failed
        return Unknown(detail)
    return reply.failure(f"code {code}" if code else "")
