"""What a simulated provider supplies. The log, faults and latency are shared."""

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec
from aiohttp import web

from .behaviour import Behaviour, Script
from .log import Log
from .receipts import Receipts


class Content(msgspec.Struct):
    """A request as the log shows it."""

    subject: str | None = None
    text: str | None = None
    html: str | None = None
    body: Any = None


class Verdict(msgspec.Struct):
    """Whom a request is for, and the answer that it gets unless a fault is set."""

    recipients: Sequence[str]
    response: web.Response


class Simulated(ABC):
    """A subclass of Provider or Listener, in any module of this package, is served."""

    name: ClassVar[str]

    @abstractmethod
    def __init__(self, env: Mapping[str, str]) -> None:
        """Read the credentials. Without them, every request that needs them is refused."""

    @abstractmethod
    def read(self, body: bytes) -> Content:
        """Parse a logged request, which may have been refused as malformed."""


class Provider(Simulated):
    """One that is served on the shared HTTP port."""

    path: ClassVar[str]
    logs_headers: ClassVar[bool] = False

    @abstractmethod
    def judge(self, request: web.Request, body: bytes) -> Verdict:
        """Check the credentials and the request. This runs for every message, so keep it cheap."""

    @abstractmethod
    def fault(self, behaviour: Behaviour) -> web.Response:
        """An error in the provider's own shape."""

    def other_routes(self, scripts: Mapping[str, Script]) -> list[web.RouteDef]:
        return []

    def report(self, body: bytes, response: web.Response, receipts: Receipts) -> None:
        """Follow an accepted request with its receipts, if they are switched on."""


class Listener(Simulated):
    """One with a port and a protocol of its own, which follows its script and writes the log itself."""

    scripts: Mapping[str, Script]
    log: Log

    @abstractmethod
    async def listen(self, host: str, port: int, tls: ssl.SSLContext) -> asyncio.Server:
        """Start serving."""


def json_response(status: int, value: object, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(
        status=status, body=msgspec.json.encode(value), content_type="application/json", headers=headers
    )


def retry_after_header(seconds: float | None) -> dict[str, str]:
    return {} if seconds is None else {"Retry-After": f"{seconds:.10g}"}


# What msgspec raises for bytes that are not JSON.
NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def json_or_text(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except NOT_JSON:
        return body.decode(errors="replace")
