"""Push to Apple devices, over HTTP/2 with a signed token."""

import asyncio
import ssl
from functools import partial
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, HttpUrl, SecretStr, UrlConstraints, model_validator
from yarl import URL

from ...schema.receipt import Effect
from ...store.keyring import Keyring
from .base import CallFailed, Message, Misconfigured, Provider, Refused, Unavailable
from .http import Reply
from .keys import CaFile, private_key, text_or_file
from .push import Push, PushSettings

# A token of the other environment, or of another app, looks the same as a dead one.
_SUSPECT = {"BadDeviceToken", "DeviceTokenNotForTopic"}
_OUR_SETUP = {"BadTopic", "MissingTopic", "TopicDisallowed", "TooManyProviderTokenUpdates"}


class ApnsSettings(PushSettings):
    throttles_by_address = True

    key: SecretStr | None = Field(None, description="The text of the .p8 file.")
    key_file: Path | None = None
    key_id: str = Field(pattern=r"^[A-Za-z0-9]+$")
    team_id: str = Field(pattern=r"^[A-Za-z0-9]+$")
    topic: str = Field(pattern=r"^[A-Za-z0-9._-]+$", description="The app's bundle id.")
    sandbox: bool = Field(False, description="Use Apple's development environment.")
    base_url: Annotated[HttpUrl, UrlConstraints(allowed_schemes=["https"])] | None = None
    ca_file: CaFile = None

    def pem(self) -> str:
        return text_or_file("key", self.key, self.key_file)

    def origin(self) -> URL:
        return URL(str(self.base_url or f"https://api{'.sandbox' if self.sandbox else ''}.push.apple.com"))

    @model_validator(mode="after")
    def _has_key(self) -> Self:
        key = private_key(self.pem())
        if not (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1)):
            raise ValueError("the key should be a .p8 file's text: a P-256 private key in PEM")
        return self


class _Error(msgspec.Struct):
    reason: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z]{0,60}\Z")] = ""
    timestamp: Annotated[float, msgspec.Meta(ge=0)] | None = None  # in milliseconds


class Apns(Provider[ApnsSettings]):
    Settings = ApnsSettings

    def __init__(self, name: str, settings: ApnsSettings, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        # Imported here: the SDK is slow to load, and only a push worker needs it.
        from aioapns.connection import JWTAuthorizationHeaderProvider

        from .apns_connection import Pool

        pem = settings.pem()
        self._new_signer = partial(JWTAuthorizationHeaderProvider, pem, settings.key_id, settings.team_id)
        self._signer = self._new_signer()  # one for all connections: Apple limits how often a token changes
        self._origin = settings.origin()
        self._pool = Pool(self._origin, ssl.create_default_context(cafile=settings.ca_file))

    async def send(self, message: Message) -> str | None:
        notification, push = message.notification, Push(message)
        payload = push.fit(
            lambda alert: msgspec.json.encode({"aps": {"alert": alert} | push.aps()} | push.data)
        )
        try:
            async with asyncio.timeout(self.settings.timeout / 2):
                connection = await self._pool.acquire()
        except OSError as error:
            raise Unavailable(f"no connection: {type(error).__name__}") from error
        signer = self._signer
        headers = {
            ":method": "POST",
            ":scheme": "https",
            ":authority": self._origin.raw_authority,
            ":path": "/3/device/" + quote(notification.address or "", safe=""),
            "authorization": signer.get_header(),  # type: ignore[no-untyped-call]
            "apns-id": notification.id,
            "apns-topic": self.settings.topic,
        }
        reply = await connection.post(headers | push.apple_headers(), payload)
        if reply.ok:
            return reply.headers.get("apns-id")
        try:
            answer = msgspec.json.decode(reply.body, type=_Error)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            answer = _Error()
        if answer.reason == "ExpiredProviderToken" and signer is self._signer:
            self._signer = self._new_signer()
        elif answer.reason in ("UnrelatedKeyIdInToken", "IdleTimeout", "Shutdown"):
            connection.retire()
        raise _failure(reply, answer)

    async def close(self) -> None:
        self._pool.close()


def _failure(reply: Reply, error: _Error) -> CallFailed:
    detail = f"HTTP {reply.status} {error.reason}".strip()
    if reply.status == 410 and error.reason:
        return Refused(detail, effect=Effect.DEAD, as_of=error.timestamp and error.timestamp / 1000)
    if reply.status == 410 or error.reason in _SUSPECT:
        return Refused(detail, effect=Effect.SUSPECT)
    if error.reason in _OUR_SETUP:
        return Misconfigured(detail)
    if error.reason == "IdleTimeout":
        return Unavailable(detail)
    return reply.failure(error.reason)
