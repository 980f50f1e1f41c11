"""A service account's OAuth token: fetched once for all who wait, and renewed before it expires."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Mapping
from datetime import UTC
from functools import cache
from types import SimpleNamespace
from typing import Any

from google.auth.exceptions import GoogleAuthError
from google.oauth2.service_account import Credentials

from .base import CallFailed, Misconfigured, Unavailable
from .http import Reply

_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"

Post = Callable[[str, Mapping[str, str], bytes], Coroutine[Any, Any, Reply]]


@cache
def _loaded(account: str) -> Any:
    """Once for all lanes: checking an RSA key takes a tenth of a second."""
    return Credentials.from_service_account_info(json.loads(account))  # type: ignore[no-untyped-call]


class AccessToken:
    def __init__(self, account: dict[str, Any], post: Post, timeout: float) -> None:
        # `with_scopes` makes a copy, so each lane has its own token.
        self.credentials = _loaded(json.dumps(account)).with_scopes([_SCOPE])
        self._post = post
        self._timeout = timeout
        self._token = ""
        self._renew_at = self._usable_until = 0.0
        self._refresh: asyncio.Task[str | CallFailed] | None = None

    async def get(self, deadline: float) -> str:
        """The deadline is on the loop's clock. A failure here means that no push was sent."""
        now = time.time()
        if now < self._renew_at:
            return self._token
        if self._refresh is None or self._refresh.done():
            self._refresh = asyncio.create_task(self._fetch())
        if now < self._usable_until:
            return self._token
        try:
            async with asyncio.timeout_at(deadline):
                result = await asyncio.shield(self._refresh)
        except TimeoutError:
            raise Unavailable("access token: no answer") from None
        if isinstance(result, CallFailed):
            raise type(result)(f"access token: {result}")
        return result

    def discard(self, token: str) -> None:
        if token == self._token:
            self._renew_at = self._usable_until = 0.0

    def close(self) -> None:
        if self._refresh:
            self._refresh.cancel()

    async def _fetch(self) -> str | CallFailed:
        loop = asyncio.get_running_loop()

        def transport(url: str, headers: Mapping[str, str], body: bytes, **_: object) -> SimpleNamespace:
            call = asyncio.run_coroutine_threadsafe(self._post(url, headers, body), loop)
            try:
                reply = call.result(self._timeout / 2)
            except (CallFailed, TimeoutError):
                call.cancel()
                raise Unavailable("no answer") from None
            if not reply.ok:  # raised here, or google-auth would sleep and try again
                passing = reply.status >= 500 or reply.status in (408, 429)
                raise (Unavailable if passing else Misconfigured)(f"HTTP {reply.status}")
            return SimpleNamespace(status=reply.status, headers=reply.headers, data=reply.body)

        try:
            await asyncio.to_thread(self.credentials.refresh, transport)
            expires_at = self.credentials.expiry.replace(tzinfo=UTC).timestamp()
        except CallFailed as failure:
            return failure
        except (GoogleAuthError, ValueError, TypeError, AttributeError):
            return Misconfigured("the answer holds no token")
        # google-auth's own margin is nearly four minutes, so it never finds a short-lived token valid.
        lifetime = expires_at - time.time()
        self._renew_at = expires_at - min(300, lifetime / 2)
        self._usable_until = expires_at - min(30, lifetime / 4)
        self._token = str(self.credentials.token)
        return self._token
