"""Any HTTP endpoint: a JSON POST, signed as the Standard Webhooks specification describes."""

import hmac
import time
from base64 import b64decode, b64encode
from typing import Annotated

import msgspec
from pydantic import AfterValidator, Field, HttpUrl, SecretStr
from yarl import URL

from ...config.settings import Credential, ProviderSettings
from ...store.keyring import Keyring
from .base import Message
from .http import HttpProvider

_PREFIX = "whsec_"


def _key(secret: str) -> bytes:
    return (
        b64decode(secret.removeprefix(_PREFIX), validate=True)
        if secret.startswith(_PREFIX)
        else secret.encode()
    )


def _usable(secret: SecretStr) -> SecretStr:
    try:
        _key(secret.get_secret_value())
    except ValueError:
        raise ValueError(f"what follows {_PREFIX} should be base64") from None
    return secret


class WebhookSettings(ProviderSettings):
    url: HttpUrl
    secret: Annotated[Credential, AfterValidator(_usable)] | None = None
    headers: dict[str, Credential] = Field(default_factory=dict)

    def signing_secret(self, name: str, keyring: Keyring) -> str:
        """Every call is signed: without a secret of its own, the provider gets one from the key."""
        if self.secret:
            return self.secret.get_secret_value()
        return _PREFIX + b64encode(keyring.derive(f"webhook {name}")).decode()


class Webhook(HttpProvider[WebhookSettings]):
    Settings = WebhookSettings

    def __init__(self, name: str, settings: WebhookSettings, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        self._url = URL(str(settings.url), encoded=True)
        self._key = _key(settings.signing_secret(name, keyring))
        self._headers = {"Content-Type": "application/json"} | {
            header: value.get_secret_value() for header, value in settings.headers.items()
        }

    async def send(self, message: Message) -> None:
        notification = message.notification
        facts = {
            "notification_id": notification.id,
            "event_type": notification.event.type,
            "correlation_id": notification.event.correlation_id,
            "recipient_id": notification.recipient_id,
        }
        body = message.structured("json", object) if "json" in message.parts else facts | message.parts
        # The id is the same on every attempt, so that receivers can drop repeats.
        await self.post_signed(notification.id, msgspec.json.encode(body))

    async def post_signed(self, message_id: str, body: bytes) -> None:
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        headers = self._headers | {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }
        reply = await self.post(self._url, headers, body)
        if not reply.ok:
            raise reply.failure()
