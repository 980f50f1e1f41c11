"""One HTTP POST, never repeated, that tells "not sent" from "may have been sent"."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import msgspec
from yarl import URL

from ...store.keyring import Keyring
from .base import CallFailed, Misconfigured, Provider, Refused, S, Throttled, Unavailable, Unknown

MAX_REPLY_BYTES = 64 * 1024


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        """None if it cannot be read, which must not change what the status says."""
        with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return msgspec.json.decode(self.body)
        return None

    def retry_after(self) -> float | None:
        text = self.headers.get("Retry-After", "")
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(text).timestamp() - time.time()
        return None

    def failure(self, detail: str = "") -> CallFailed:
        """What the status alone says."""
        detail = f"HTTP {self.status} {detail}".strip()
        if self.status == 429:
            return Throttled(detail, self.retry_after())
        if self.status == 504:  # a gateway gave up waiting, and the server behind it may not have
            return Unknown(detail)
        if self.status >= 500 or self.status == 408:
            return Unavailable(detail, self.retry_after())
        if self.status < 400 or self.status in (401, 402, 403, 404, 405, 407, 410):
            return Misconfigured(detail)
        return Refused(detail)


class HttpProvider(Provider[S]):
    def __init__(self, name: str, settings: S, keyring: Keyring) -> None:
        super().__init__(name, settings, keyring)
        import aiohttp  # here, since it is slow to load and every command reads the providers' settings

        self._aiohttp = aiohttp
        self._session = aiohttp.ClientSession(
            # The lane's slots bound the connections. A short idle life avoids ones that are being closed.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            # Ends before the worker's timeout does, so a failure to connect is known to be one.
            timeout=aiohttp.ClientTimeout(total=None, connect=settings.timeout / 2),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "postbell", "Accept-Encoding": "identity"},
        )

    async def post(self, url: URL | str, headers: Mapping[str, str], body: bytes) -> Reply:
        try:
            response = await self._session.post(url, data=body, headers=headers, allow_redirects=False)
        except (self._aiohttp.ClientConnectorError, self._aiohttp.ConnectionTimeoutError) as error:
            raise Unavailable(f"no connection: {type(error).__name__}") from error
        except self._aiohttp.ClientError as error:
            raise Unknown(f"no answer: {type(error).__name__}") from error
        content = b""
        try:
            while not response.content.at_eof() and len(content) < MAX_REPLY_BYTES:
                content += await response.content.read(MAX_REPLY_BYTES - len(content))
        except self._aiohttp.ClientError:
            pass  # the status has said how it ended
        finally:
            response.release()  # which closes a connection that has more to say
        return Reply(response.status, response.headers, content)

    async def close(self) -> None:
        await self._session.close()
