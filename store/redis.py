"""Redis, and the scripts in lua/. Each takes a key prefix and one JSON request, and answers in JSON."""

import asyncio
import re
from binascii import b2a_base64
from hashlib import blake2b
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import msgspec

from .outage import reaching

if TYPE_CHECKING:
    from redis.asyncio import Redis as Client
    from redis.commands.core import AsyncScript

_TIMEOUT = 5


def _source(script: str) -> str:
    return (files(__package__) / "lua" / f"{script}.lua").read_text(encoding="utf-8")


def packed_field(text: str) -> str:
    """What stands for the text in a table of lua/packed.lua: 90 bits of its hash."""
    return b2a_base64(blake2b(text.encode(), digest_size=12).digest())[:15].decode()


def _new_client(url: str) -> "Client":
    from redis.asyncio import Redis as Client
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    # `run` has the timeout, since the client's own starts a task for every request.
    return Client.from_url(url, socket_timeout=None, retry=Retry(NoBackoff(), 0))


class Redis:
    def __init__(self, url: str, namespace: str) -> None:
        self._namespace = namespace
        self._url = url
        self._client: Client | None = None
        self._scripts: dict[str, AsyncScript] = {}

    async def run(self, script: str, keys: str | None = None, /, **request: object) -> Any:
        """Scripts that share state name the same `keys`."""
        from redis import RedisError

        self._client = self._client or _new_client(self._url)
        if script not in self._scripts:
            source = _source(script)
            used = re.match(r"-- uses: (.*)", source)
            parts = ["prelude", *(used[1].split() if used else ())]
            self._scripts[script] = self._client.register_script("".join(map(_source, parts)) + source)
        # Any error is waited out: a full memory or a read-only replica is mended on the server.
        with reaching("Redis", RedisError):
            async with asyncio.timeout(_TIMEOUT):
                answer = await self._scripts[script](
                    args=[f"{self._namespace}:{keys or script}:", msgspec.json.encode(request)]
                )
        return msgspec.json.decode(answer)

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
