"""SMS through Twilio's SDK, over our own HTTP client: the SDK's ignores its timeout and drops headers."""

import logging
from base64 import b64encode
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlencode

import msgspec
from pydantic import Field, HttpUrl, model_validator

from ...config.settings import Credential, ProviderSettings
from ...store.keyring import Keyring
from .base import CallFailed, Message, Misconfigured, Throttled, Unknown
from .http import HttpProvider, Reply

_THROTTLED = {20429, 21611, 30001, 30022}
_OUR_SETUP = {20003, 20005, 21212, 21408, 21606, 21608, 21703, 30002, 30032, 30034}


class TwilioSettings(ProviderSettings):
    address = "phone"
    parts = (("text",),)

    account_sid: str = Field(pattern=r"^\w+$")
    auth_token: Credential
    sender: str | None = Field(None, alias="from")
    messaging_service_sid: str | None = None
    base_url: HttpUrl = HttpUrl("https://api.twilio.com")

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

    async def send(self, message: Message) -> str | None:
        sent = await self._messages.create_async(
            to=message.notification.address, body=message.parts["text"], **self._sender
        )
        return None if sent.sid is None else str(sent.sid)


def _field(reply: Reply, name: str) -> str | int | None:
    with suppress(msgspec.MsgspecError):
        value = msgspec.json.decode(reply.body, type=dict[str, Any]).get(name)
        return value if isinstance(value, str | int) else None
    return None


def _failure(reply: Reply) -> CallFailed:
    code = _field(reply, "code")
    if not isinstance(code, int):
        code = None
    detail = f"HTTP {reply.status}" + (f" code {code}" if code else "")
    if code in _THROTTLED:
        return Throttled(detail, reply.retry_after())
    if code in _OUR_SETUP:
        return Misconfigured(detail)
    if reply.status in (500, 502):  # Twilio may have queued the message before it failed
        return Unknown(detail)
    return reply.failure(f"code {code}" if code else "")
