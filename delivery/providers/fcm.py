"""Push through Firebase Cloud Messaging's v1 API.

pyfcm builds the payload and the URL. The call is ours: its own blocks, resends and loses the error code.
"""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import msgspec
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import Field, HttpUrl, SecretStr, model_validator

from ...schema.receipt import Effect
from ...store.keyring import Keyring
from .base import CallFailed, Message, Misconfigured, Refused, Throttled, Unavailable
from .http import HttpProvider, Reply
from .keys import private_key, text_or_file
from .push import MAX_PAYLOAD, Push, PushSettings, without_none

_RESERVED = re.compile(r"from|message_type|(google|gcm\.notification)\..*", re.DOTALL)
_MAX_TTL = 28 * 86_400
_ACCOUNT_KEYS = ("project_id", "client_email", "private_key", "token_uri")
# The least waits that Google asks for.
_AFTER_QUOTA = 60.0
_AFTER_OUTAGE = 10.0


class FcmSettings(PushSettings):
    credentials: SecretStr | None = Field(None, description="The text of a service account's JSON key.")
    credentials_file: Path | None = None
    base_url: HttpUrl = HttpUrl("https://fcm.googleapis.com")

    def account(self) -> dict[str, Any]:
        text = text_or_file("credentials", self.credentials, self.credentials_file)
        with suppress(msgspec.MsgspecError):
            account = msgspec.json.decode(text, type=dict[str, Any])
            if all(account.get(key) and isinstance(account[key], str) for key in _ACCOUNT_KEYS):
                return account
        raise ValueError(
            f"the credentials should be a service account's JSON, with {', '.join(_ACCOUNT_KEYS)}"
        )

    @model_validator(mode="after")
    def _has_key(self) -> Self:
        if not isinstance(private_key(self.account()["private_key"]), rsa.RSAPrivateKey):
            raise ValueError("the credentials' private_key should be an RSA key in PEM")
        return self


class Fcm(HttpProvider[FcmSettings]):
    Settings = FcmSettings

    def __init__(self, name: str, settings: FcmSettings, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        # Imported here: the SDKs are slow to load, and only a push worker needs them.
        from pyfcm import FCMNotification

        from .fcm_token import AccessToken

        self._token = AccessToken(settings.account(), self.post, settings.timeout)
        self._sdk = FCMNotification(credentials=self._token.credentials)
        self._sdk.FCM_END_POINT_BASE = f"{str(settings.base_url).rstrip('/')}/v1/projects"

    async def send(self, message: Message) -> str | None:
        payload = self._payload(message)
        deadline = asyncio.get_running_loop().time() + self.settings.timeout / 2
        reply = await self._post(payload, deadline)
        if _token_was_refused(reply):  # so it was certainly not sent
            reply = await self._post(payload, deadline)
        if not reply.ok:
            raise _failure(reply)
        with suppress(LookupError, TypeError):
            return str(reply.json()["name"])
        return None

    async def _post(self, payload: bytes, deadline: float) -> Reply:
        token = await self._token.get(deadline)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        reply = await self.post(self._sdk.fcm_end_point, headers, payload)
        if _token_was_refused(reply):
            self._token.discard(token)
        return reply

    def _payload(self, message: Message) -> bytes:
        push, device = Push(message, _RESERVED), message.notification.address or ""
        ttl = min(int(message.lifetime()), _MAX_TTL)
        data = {
            key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for key, value in push.data.items()
        }
        android = without_none(
            ttl=f"{ttl}s",
            priority="HIGH" if message.urgent else "NORMAL",
            # A device has four live keys, so one for each notification would evict others. Tags are free.
            collapse_key=push.collapse_id if push.has_own_collapse_id else None,
            notification=without_none(tag=push.collapse_id, sound=push.sound, notification_count=push.badge),
        )
        apns = {"headers": push.apple_headers(), "payload": {"aps": push.aps()}}
        webpush = {"headers": {"TTL": str(ttl), "Urgency": "high" if message.urgent else "normal"}}
        # The options are counted too, which leaves room for the keys that FCM adds on the way to Apple.
        return push.fit(
            lambda texts: self._sdk.parse_payload(
                fcm_token=device,
                notification_title=texts.get("title"),
                notification_body=texts.get("body"),
                data_payload=data,
                android_config=android,
                apns_config=apns,
                webpush_config=webpush,
            ),
            MAX_PAYLOAD + len(device),
        )

    async def close(self) -> None:
        self._token.close()
        await super().close()


def _read_error(reply: Reply) -> tuple[str, list[str]]:
    """FCM's own error code, and the fields that it blames."""
    code, fields = "", []
    with suppress(LookupError, TypeError, AttributeError):
        for detail in reply.json()["error"]["details"]:
            if detail.get("@type", "").endswith(".FcmError"):
                code = "".join(re.findall(r"\A[A-Z_]{1,40}\Z", detail["errorCode"]))
            fields += [violation.get("field") for violation in detail.get("fieldViolations", ())]
    return code, fields


def _token_was_refused(reply: Reply) -> bool:
    return reply.status == 401 and not _read_error(reply)[0]


def _failure(reply: Reply) -> CallFailed:
    """The status alone never blames a device: a wrong project is a 404 too."""
    code, fields = _read_error(reply)
    detail = f"HTTP {reply.status} {code}".strip()
    if code == "UNREGISTERED":
        return Refused(detail, effect=Effect.DEAD)
    if code == "SENDER_ID_MISMATCH" or (reply.status == 400 and fields == ["message.token"]):
        return Refused(detail, effect=Effect.SUSPECT)
    if code == "THIRD_PARTY_AUTH_ERROR":
        return Misconfigured(detail)
    if code == "QUOTA_EXCEEDED" or reply.status == 429:
        return Throttled(detail, reply.retry_after() or _AFTER_QUOTA)
    failure = reply.failure(code)
    if isinstance(failure, Unavailable):
        failure.retry_after = failure.retry_after or _AFTER_OUTAGE
    return failure
