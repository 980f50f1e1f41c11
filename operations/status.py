"""How the installation is doing. A server that is down is reported, and the rest is still shown."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any

from ..config.settings import ProfileSource, Source
from ..router.consumer import group_of
from ..store import rollups, stops, timers
from ..store.migrations import require_migrated
from ..store.outage import Unreachable
from ..store.runtime import Runtime
from ..store.sources import register
from .monitor import lane_ages
from .providers import budgets, provider_states


@dataclass
class Status:
    down: dict[str, str] = field(default_factory=dict)  # by server, the cause
    sources: list[dict[str, Any]] = field(default_factory=list)
    queues: list[dict[str, Any]] = field(default_factory=list)
    providers: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    notifications: list[dict[str, Any]] = field(default_factory=list)
    budgets: list[dict[str, Any]] = field(default_factory=list)
    stops: list[dict[str, Any]] = field(default_factory=list)
    timers_late_by: float = 0


async def read_status(runtime: Runtime, period: float) -> Status:
    project, status = runtime.project, Status()
    ages: dict[tuple[str, str], float] = {}

    async def trail() -> None:
        await require_migrated(runtime.database)
        since = time.time() - period
        status.events = await rollups.read(runtime.database, "event_counts", since)
        status.notifications = await rollups.read(runtime.database, "notification_counts", since)
        status.timers_late_by = await timers.late_by(runtime.database)
        status.stops = await stops.in_force(runtime.database)
        ages.update(await lane_ages(runtime))

    async def lag(source: Source | ProfileSource) -> None:
        start = await register(runtime, source)
        first_offset = start.first_offset if start.end_offsets is not None else lambda _: 0
        unread = await runtime.kafka.lag(source.topic, group_of(runtime, source.topic), first_offset)
        status.sources.append({"topic": source.topic, "unread": unread})
        status.sources.sort(key=lambda row: row["topic"])

    async def queues() -> None:
        for lane, (waiting, workers) in (await runtime.broker.declare()).items():
            status.queues.append(
                {
                    "channel": lane.channel,
                    "lane": lane.name,
                    "envelopes": waiting,
                    "oldest_seconds": int(ages.get(lane, 0)),
                    "workers": workers,
                }
            )

    async def breakers() -> None:
        status.providers, status.budgets = await provider_states(runtime), await budgets(runtime)

    async def unless_down(part: Awaitable[object]) -> None:
        try:
            await part
        except Unreachable as error:
            status.down[error.server] = error.cause

    await unless_down(trail())
    if runtime.region:
        await unless_down(runtime.region.holder())  # its epoch names the consumer groups
    await asyncio.gather(*map(unless_down, (queues(), breakers(), *map(lag, project.topics.values()))))
    return status
