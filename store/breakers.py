"""What all workers know of a provider, in Redis: its breakers, its quota, and its share of a channel."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from ..config.resilience import Failover
from ..config.settings import Channel, ProviderSettings
from ..telemetry.logs import log
from .redis import Redis

Force = Literal["open", "closed", "auto"]


class Route(NamedTuple):
    """What, beside the provider, decides which breakers a call is under."""

    country: str  # of a phone number; empty otherwise
    tier: str

    def setup_route(self) -> str:
        # A wrong sender or a missing permission may concern one tier or country, and must not stop the rest.
        return f"{self.country}/{self.tier}"


class Gate(NamedTuple):
    allowed: int  # how many of the wanted calls may start; while open, that is a probe
    is_open: bool  # if not, whatever is not allowed is over the quota
    next_probe_in: float
    open_since: float  # seconds ago


class Admission(NamedTuple):
    gates: dict[Route, Gate]
    rate: float | None  # the calls a second that the quota gives this rank
    wait: float  # what the provider has asked for


class Tally(Struct):
    succeeded: int = 0
    failed: int = 0
    misconfigured: int = 0
    probe_succeeded: bool = False


class BreakerState(NamedTuple):
    route: str
    is_open: bool
    forced: bool


class ProviderState(NamedTuple):
    breakers: list[BreakerState]  # those that are open or forced
    throttled_to: float | None

    @property
    def is_open(self) -> bool:
        return any(one.is_open for one in self.breakers)


class Breakers:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    async def admit(
        self, provider: str, settings: ProviderSettings, rank: int, wanted: Mapping[Route, int]
    ) -> Admission:
        rate = settings.quota.rate
        gates, share, wait = await self._run(
            "gate",
            provider=provider,
            rank=rank,
            groups=[
                {"routes": ["", *[route.country] * bool(route.country), route.setup_route()], "wanted": n}
                for route, n in wanted.items()
            ],
            open_for=settings.breaker.open_for,
            quota={"reserved": settings.quota.reserved, "urgent": settings.quota.urgent},
            **({"most": rate.most, "span": rate.window} if rate else {}),
        )
        return Admission(
            {route: Gate(*gate) for route, gate in zip(wanted, gates, strict=True)}, share or None, wait
        )

    async def report(
        self,
        provider: str,
        settings: ProviderSettings,
        tallies: Mapping[Route, Tally],
        *,
        throttled_for: float | None = None,
        failover: Failover | None = None,
        accepted_at: Iterable[float] = (),
    ) -> None:
        rate = settings.quota.rate
        changes = await self._run(
            "report",
            provider=provider,
            breaker=settings.breaker.model_dump(),
            groups=[
                {"country": route.country, "setup_route": route.setup_route(), **asdict(tally)}
                for route, tally in tallies.items()
            ],
            throttled_for=throttled_for,
            quota_rate=rate and rate.most / rate.window,
            recovery_doubles_every=settings.quota.recovery_doubles_every,
            failover=failover and failover.model_dump(),
            accepted_at=_by_moment(accepted_at) if failover else [],
        )
        for change, route in changes:
            log.warning(f"breaker_{change}", provider=provider, route=route)

    async def report_prompt(self, provider: str, failover: Failover, accepted_at: Iterable[float]) -> None:
        """Count the messages, by when they were accepted, whose receipts have come in time."""
        await self._run(
            "prompt", provider=provider, late_window=failover.late_window, accepted_at=_by_moment(accepted_at)
        )

    async def shares(self, name: str, channel: Channel, *, only_read: bool = False) -> dict[str, float]:
        weights = channel.shares()
        shares, moved = await self._run(
            "shares",
            channel=name,
            weights=str(weights),
            providers=[{"name": provider, "weight": weight} for provider, weight in weights.items()],
            failover=channel.failover.model_dump(),
            only_read=only_read,
        )
        if moved:
            log.warning(
                "traffic_moved", channel=name, shares={key: round(share, 1) for key, share in shares.items()}
            )
        return {provider: shares[provider] for provider in weights}

    async def inspect(self, provider: str, force: Force | None = None, route: str = "") -> ProviderState:
        breakers, rate = await self._run("override", provider=provider, force=force, route=route)
        return ProviderState(sorted(BreakerState(*one) for one in breakers), rate or None)

    async def _run(self, script: str, **request: object) -> Any:
        # Lua would take a JSON null for true.
        return await self._redis.run(
            script, "providers", **{key: value for key, value in request.items() if value is not None}
        )


def _by_moment(moments: Iterable[float]) -> list[tuple[float, int]]:
    return list(Counter(round(moment, 1) for moment in moments).items())
