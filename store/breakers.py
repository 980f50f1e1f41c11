"""Circuit breakers, one for each provider, shared by all workers through Redis."""

from typing import NamedTuple

from ..config.settings import BreakerSettings
from ..telemetry.logs import log
from .redis import Redis


class Gate(NamedTuple):
    allowed: int  # how many of the wanted calls may start; while open, that is a probe
    is_open: bool
    next_probe_in: float
    open_since: float  # seconds ago


class Breakers:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def admit(self, provider: str, settings: BreakerSettings, wanted: int) -> Gate:
        return await self._run(provider, wanted=wanted, open_for=settings.open_for)

    async def inspect(self, provider: str) -> Gate:
        return await self._run(provider)

    async def report(
        self, provider: str, settings: BreakerSettings, succeeded: int, failed: int, probe_succeeded: bool
    ) -> None:
        await self._run(
            provider,
            succeeded=succeeded,
            failed=failed,
            probe_succeeded=probe_succeeded,
            **settings.model_dump(),
        )

    async def _run(self, provider: str, **request: object) -> Gate:
        allowed, probe_in, open_since, change = await self._redis.run(
            "breakers", provider=provider, **request
        )
        if change:
            log.warning(f"breaker_{change}", provider=provider)
        return Gate(allowed, probe_in is not False, max(probe_in, 0.0), open_since)
