"""Posts signed receipts after accepted messages: only once switched on, and only to this machine."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from .signing import sendgrid_headers, twilio_headers

BATCH_SECONDS = 0.1
BATCH_EVENTS = 1000
RETRY_WAITS = (0, 0.2, 1, 2, 5)


def is_loopback(url: str) -> bool:
    with suppress(ValueError):
        parsed = URL(url, encoded=True)
        host = parsed.raw_host or ""
        return parsed.scheme in ("http", "https") and (host == "localhost" or ip_address(host).is_loopback)
    return False


class Switches(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sendgrid_url: str | None = None
    twilio: bool = False

    def __post_init__(self) -> None:
        if self.sendgrid_url is not None and not is_loopback(self.sendgrid_url):
            raise ValueError("`sendgrid_url` should be an HTTP URL on a loopback address")


class Receipts:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.switches = Switches()
        self._env = env
        self._events: list[dict[str, object]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._session: aiohttp.ClientSession | None = None

    def switch(self, switches: Switches) -> None:
        """What is still to be posted is dropped, so that one test's receipts do not reach the next."""
        if switches.sendgrid_url and "SENDGRID_SIGNING_KEY_FILE" not in self._env:
            raise ValueError("SendGrid's events need SENDGRID_SIGNING_KEY_FILE")
        self.switches, self._events = switches, []
        for task in self._tasks:
            task.cancel()

    def add_events(self, url: str, events: Iterable[dict[str, object]]) -> None:
        if not self._events:
            self._start(self._post_events(url))
        self._events += events

    def add_statuses(self, url: str, forms: list[dict[str, str]]) -> None:
        if is_loopback(url):
            self._start(self._post_statuses(url.partition("#")[0], forms))

    async def close(self) -> None:
        self.switch(Switches())
        if self._session:
            await self._session.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _post_events(self, url: str) -> None:
        await asyncio.sleep(BATCH_SECONDS)
        events, self._events = self._events, []
        for start in range(0, len(events), BATCH_EVENTS):
            body = msgspec.json.encode(events[start : start + BATCH_EVENTS]) + b"\r\n"
            await self._post(url, sendgrid_headers(self._env, body), body)

    async def _post_statuses(self, url: str, forms: list[dict[str, str]]) -> None:
        for form in forms:
            await self._post(url, twilio_headers(self._env, url, form), urlencode(form).encode())

    async def _post(self, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._session = self._session or aiohttp.ClientSession()
        for wait in RETRY_WAITS:
            await asyncio.sleep(wait)
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._session.post(
                    URL(url, encoded=True), data=body, headers=headers, allow_redirects=False
                ) as response:
                    if response.status < 500 and response.status != 429:
                        return
