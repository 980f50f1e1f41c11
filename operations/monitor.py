"""Keeps a process's health and gauges current."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from ..store import timers
from ..store.broker import lanes_of
from ..store.database import queries
from ..store.outage import Unreachable
from ..store.region import LEASE
from ..store.runtime import Runtime
from ..telemetry import metrics
from .audit.retention import overdue_by
from .providers import budgets

_SQL = queries("reports")
_EVERY = 2.0


async def keep_beating(runtime: Runtime) -> None:
    while True:
        runtime.health.beat()
        await asyncio.sleep(1)


async def watch_servers(runtime: Runtime, needed: Collection[str]) -> None:
    probes: dict[str, Callable[[], Awaitable[object]]] = {
        "PostgreSQL": lambda: runtime.database.value("SELECT 1"),
        "Redis": runtime.ledger.read,
        "RabbitMQ": runtime.broker.ping,
        "Kafka": runtime.kafka.ping,
    }

    async def is_up(server: str) -> bool:
        try:
            await asyncio.wait_for(probes[server](), 5)
        except Unreachable as error:
            return error.server == LEASE  # a standby is ready: it takes receipts
        except TimeoutError:
            return False
        return True

    while not runtime.stopping.is_set():
        answers = dict(zip(needed, await asyncio.gather(*map(is_up, needed)), strict=True))
        for server, up in answers.items():
            metrics.SERVER_UP.labels(server).set(up)
        down = [server for server, up in answers.items() if not up]
        runtime.health.unready = f"waiting for {', '.join(down)}" if down else None
        await runtime.patiently.rest(_EVERY)
    runtime.health.unready = "stopping"


async def lane_ages(
    runtime: Runtime, channels: Collection[str] = (), only_tiers: Collection[str] = ()
) -> dict[tuple[str, str], float]:
    """By channel and lane. It comes from the trail, so it also grows when no worker is running."""
    project = runtime.project
    ages: dict[tuple[str, str], float] = dict.fromkeys(lanes_of(project), 0.0)
    tiers = project.settings.priorities
    routes = [
        {"channel": channel, "priority": tier}
        for channel in channels or project.settings.channels
        for tier in only_tiers or tiers
    ]
    for channel, tier, age in await runtime.database.rows(_SQL["oldest_queued"], routes=routes):
        ages[channel, tiers[tier].lane] = max(ages.get((channel, tiers[tier].lane), 0), age)
    return ages


async def watch_installation(runtime: Runtime) -> None:
    """The gauges that are about the whole installation. Each scheduler reports them."""
    while not runtime.stopping.is_set():
        with suppress(Unreachable):
            for lane, age in (await lane_ages(runtime)).items():
                metrics.LANE_AGE.labels(*lane).set(age)
            metrics.TIMER_DELAY.set(await timers.late_by(runtime.database))
            metrics.RETENTION_OVERDUE.set(await overdue_by(runtime))
            spent = await budgets(runtime)
            metrics.BUDGET_USED.clear()  # a budget that was changed has another label
            for row in spent:
                metrics.BUDGET_USED.labels(row["channel"], row["budget"]).set(row["share"])
            for name, channel in runtime.project.settings.channels.items():
                if runtime.project.is_split(name):
                    for provider, share in (
                        await runtime.breakers.shares(name, channel, only_read=True)
                    ).items():
                        metrics.SHARE.labels(name, provider).set(share / 100)
            for provider in runtime.project.settings.providers:
                metrics.BREAKER_OPEN.labels(provider).set((await runtime.breakers.inspect(provider)).is_open)
        await runtime.patiently.rest(_EVERY)
