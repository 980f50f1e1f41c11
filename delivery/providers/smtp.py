"""Email through any SMTP server, over a pool of connections."""

import asyncio
import re
import ssl
import time
from collections import deque
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from ...config.settings import Credential
from ...schema.receipt import Effect
from ...store.keyring import Keyring
from .base import CallFailed, Message, Misconfigured, Provider, Refused, Throttled, Unavailable, Unknown
from .keys import CaFile
from .mail import MailSettings, compose
from .mime import wire_address, write

if TYPE_CHECKING:
    from aiosmtplib import SMTP

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_MAX_IDLE = 30  # after this, a connection may have been forgotten on the way without a word
_CREDENTIALS = {530, 534, 535, 538}
_RATE_LIMIT = re.compile(r"^4\.(4\.5|7\.28)\b|\brate\s|throttl|too many", re.IGNORECASE)
# Servers often hold back their verdict on the sender, or on relaying, until RCPT.
_ABOUT_US = re.compile(r"^5\.1\.[78]\b|\bsender\s|\brelay(ing| access| not)\b|to relay\b", re.IGNORECASE)


class SmtpSettings(MailSettings):
    host: str = Field(pattern=r"^\S+$")
    port: int | None = Field(None, ge=1, le=65535, description="The default is 587, 465 or 25, by `tls`.")
    tls: Literal["starttls", "tls", "none"] = "starttls"
    username: Credential | None = None
    password: Credential | None = None
    ca_file: CaFile = None
    connections: int = Field(10, ge=1, description="The most that are open, for each worker and lane.")

    def slots(self, concurrency: int) -> int:
        return min(concurrency, max(2, self.connections))  # more would time out waiting for a connection

    @model_validator(mode="after")
    def _has_both(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("needs both username and password, or neither")
        return self


class Smtp(Provider[SmtpSettings]):
    Settings = SmtpSettings

    def __init__(self, name: str, settings: SmtpSettings, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        import aiosmtplib  # here, since only an email worker needs it

        self._sdk = aiosmtplib
        self._tls = ssl.create_default_context(cafile=settings.ca_file)
        self._slots = asyncio.Semaphore(settings.connections)
        self._idle: deque[tuple[float, SMTP]] = deque()  # the longest idle first

    async def send(self, message: Message) -> str:
        mail = compose(message, self.settings)
        sender, to = wire_address(mail.sender.email), wire_address(mail.to.email)
        # The same on every attempt, so that a mailbox can drop a repeat.
        message_id = f"<{message.notification.id}@{sender.rpartition('@')[2]}>"
        deadline = asyncio.get_running_loop().time() + self.settings.timeout / 2
        content = (
            await asyncio.to_thread(write, mail, message_id) if mail.attachments else write(mail, message_id)
        )
        try:
            async with asyncio.timeout(self.settings.timeout / 4):
                await self._slots.acquire()
        except TimeoutError:  # our own limit, which should cost no attempt and open no breaker
            raise Throttled("every connection is in use") from None
        try:
            await self._transact(sender, to, content, deadline)
        finally:
            self._slots.release()
        return message_id

    async def _transact(self, sender: str, to: str, content: bytes, deadline: float) -> None:
        utf8 = not content.isascii()
        client, step = None, "connect"
        try:
            async with asyncio.timeout_at(deadline):
                if not (client := await self._reuse(sender, utf8)):
                    client = await self._connect()
                    step = "MAIL"
                    await _begin(client, sender, utf8)
                step = "RCPT"
                await client.rcpt(to, encoding="utf-8")
            step = "DATA"
            await client.data(content)
            self._idle.append((time.monotonic(), client))
            client = None
        except self._sdk.SMTPResponseException as error:
            raise _failure(step, error.code, error.message) from None
        except OSError as error:
            kind = Unknown if step == "DATA" else Unavailable
            raise kind(f"no answer to {step}: {type(error.__cause__ or error).__name__}") from error
        except self._sdk.SMTPException:
            raise Misconfigured("the server offers no STARTTLS, or no login that we know") from None
        finally:
            if client:  # in the middle of a transaction, so of no use to the next
                client.close()

    async def _reuse(self, sender: str, utf8: bool) -> "SMTP | None":
        """An idle connection that has taken MAIL. One that will not is stale, and nothing was sent on it."""
        while self._idle and self._idle[0][0] < time.monotonic() - _MAX_IDLE:
            self._idle.popleft()[1].close()
        while self._idle:
            _, client = self._idle.pop()
            try:
                await _begin(client, sender, utf8)
            except BaseException as error:
                client.close()
                if not isinstance(error, self._sdk.SMTPException | OSError):
                    raise
            else:
                return client
        return None

    async def _connect(self) -> "SMTP":
        settings = self.settings
        client = self._sdk.SMTP(
            hostname=settings.host,
            port=settings.port or _PORTS[settings.tls],
            username=settings.username.get_secret_value() if settings.username else None,
            password=settings.password.get_secret_value() if settings.password else None,
            use_tls=settings.tls == "tls",
            start_tls=settings.tls == "starttls",  # never its default, which goes on in the clear
            tls_context=self._tls,
            timeout=None,
        )
        await client.connect()
        return client

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()


async def _begin(client: "SMTP", sender: str, utf8: bool) -> None:
    if utf8 and client.is_ehlo_or_helo_needed:
        await client.ehlo()
    if utf8 and not client.supports_extension("smtputf8"):
        raise Refused("an address needs SMTPUTF8, which the server does not offer")
    await client.mail(sender, options=["SMTPUTF8"] if utf8 else [], encoding="utf-8")


def _failure(step: str, code: int, text: str) -> CallFailed:
    enhanced = "".join(re.findall(r"\A[45]\.\d{1,3}\.\d{1,3}\b", text))
    detail = f"SMTP {code} {enhanced}".strip() + f" at {step}"
    if not 400 <= code < 600:  # no refusal, only an answer that makes no sense
        return Unknown(detail) if step == "DATA" else Unavailable(detail)
    if code < 500:
        return Throttled(detail) if _RATE_LIMIT.search(text) else Unavailable(detail)
    if code in _CREDENTIALS or step in ("connect", "MAIL"):
        return Misconfigured(detail)
    if step == "RCPT" and _ABOUT_US.search(text):
        return Misconfigured(detail)
    return Refused(detail, effect=Effect.DEAD if step == "RCPT" and enhanced.startswith("5.1.") else None)
