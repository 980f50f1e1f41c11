"""Email through SendGrid's v3 mail API.

Its client library blocks, opens a connection for each call and can log the key, so the call is ours.
"""

import re
import time
from contextlib import suppress

import msgspec
from pydantic import Field, HttpUrl
from python_http_client.exceptions import err_dict
from yarl import URL

from ...config.settings import Credential, Mailbox, ProviderSettings
from ...store.keyring import Keyring
from .base import CallFailed, Message
from .http import HttpProvider, Reply


class SendGridSettings(ProviderSettings):
    address = "email"
    parts = (("subject",), ("text", "html"))

    api_key: Credential
    sender: Mailbox = Field(alias="from")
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
        self._sender = {key: value for key, value in settings.sender._asdict().items() if value}

    async def send(self, message: Message) -> str | None:
        notification, parts = message.notification, message.parts
        mail = {
            "personalizations": [{"to": [{"email": notification.address}]}],
            "from": self._sender,
            "subject": parts["subject"],
            "content": [
                {"type": kind, "value": parts[part]}
                for part, kind in (("text", "text/plain"), ("html", "text/html"))
                if parts.get(part)
            ],
            "custom_args": {"postbell_id": notification.id, "postbell_attempt": str(notification.attempt)},
        }
        reply = await self.post(self._url, self._headers, msgspec.json.encode(mail))
        if not reply.ok:
            raise _failure(reply)
        return reply.headers.get("X-Message-Id")


def _failure(reply: Reply) -> CallFailed:
    words = [err_dict[reply.status].__name__] if reply.status in err_dict else []
    with suppress(msgspec.MsgspecError, LookupError, TypeError):
        words += re.findall(r"^[\w.]{1,80}$", msgspec.json.decode(reply.body)["errors"][0]["field"])
    failure = reply.failure(" ".join(words))
    if reply.status == 429 and (reset := reply.headers.get("X-RateLimit-Reset", "")).isdecimal():
        failure.retry_after = failure.retry_after or int(reset) - time.time()
    return failure
