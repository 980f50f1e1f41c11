"""Redis, and the scripts in lua/. Each takes a key prefix and one JSON request, and answers in JSON."""

from importlib.resources import files
from typing import Any

import msgspec
from redis import asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript

from .outage import reaching


class Redis:
    def __init__(self, url: str, namespace: str) -> None:
        self._namespace = namespace
        self._client = redis.Redis.from_url(
            url, socket_timeout=5, socket_connect_timeout=5, retry=Retry(NoBackoff(), 0)
        )
        self._scripts: dict[str, AsyncScript] = {}

    async def run(self, script: str, **request: object) -> Any:
        if script not in self._scripts:
            folder = files(__package__) / "lua"
            source = (folder / "prelude.lua").read_bytes() + (folder / f"{script}.lua").read_bytes()
            self._scripts[script] = self._client.register_script(source)
        # Any error is waited out: a full memory or a read-only replica is mended on the server.
        with reaching("Redis", redis.RedisError):
            answer = await self._scripts[script](
                args=[f"{self._namespace}:{script}:", msgspec.json.encode(request)]
            )
        return msgspec.json.decode(answer)

    async def close(self) -> None:
        await self._client.aclose()
