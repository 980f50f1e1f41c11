"""Checks bearer keys against a copy that is at most a second old, so that a request costs no query."""

import asyncio
import math
import time

from aiohttp import web

from ..operations.keys import Key, key_hash, keys_in_force
from ..store.database import Sql
from .endpoint import ANY_KEY
from .problems import Problem

_KNOWN_FOR = 1.0  # how soon a revocation counts
_UNKNOWN_FOR = 0.1  # how soon a new key works


class Guard:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._keys: dict[str, Key] = {}
        self._read_at = -math.inf
        self._reading: asyncio.Task[None] | None = None

    async def check(self, request: web.Request, scope: str) -> Key:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        key = await self._find(key_hash(token.strip())) if scheme.lower() == "bearer" else None
        if not key:
            detail = "Send an API key as `Authorization: Bearer KEY`. `postbell keys create` makes one."
            raise Problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
        if scope not in (ANY_KEY, *key.scopes):
            raise Problem(403, f"This key lacks the scope {scope}.")
        return key

    async def _find(self, digest: str) -> Key | None:
        if time.monotonic() - self._read_at > (_KNOWN_FOR if digest in self._keys else _UNKNOWN_FOR):
            if not self._reading or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)
        return self._keys.get(digest)

    async def _read(self) -> None:
        started = time.monotonic()
        self._keys = await keys_in_force(self._sql)
        self._read_at = started
