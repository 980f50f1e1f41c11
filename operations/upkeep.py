"""Housekeeping. Each job is a timer that sets itself again, so one scheduler at a time runs it."""

import time
from collections.abc import Awaitable, Callable

from ..config.units import HOUR, MINUTE
from ..store import devices, feeds, inbox, rollups, stops, timers, trail
from ..store.broker import routing_keys
from ..store.migrations import make_partitions
from ..store.runtime import Runtime
from ..store.timers import NewTimer, Timer
from ..telemetry.logs import log
from .reception import collect_receipts

KIND = "upkeep"
_PAGE = 10_000
ORPHAN_AGE = 5 * MINUTE


async def _partitions(runtime: Runtime) -> int:
    await make_partitions(runtime.database, time.time())
    return 0


async def _inbox(runtime: Runtime) -> int:
    return await inbox.forget(runtime.database, time.time() - runtime.project.settings.retention.inbox, _PAGE)


async def _sealed(runtime: Runtime) -> int:
    return await trail.purge_sealed(runtime.database, _PAGE)


async def _stops(runtime: Runtime) -> int:
    return await stops.retire(runtime.database, time.time() - runtime.project.settings.retention.inbox, _PAGE)


async def _devices(runtime: Runtime) -> int:
    return await devices.age_out(
        runtime.database, time.time() - runtime.project.settings.retention.devices, _PAGE
    )


async def _feeds(runtime: Runtime) -> int:
    return await feeds.trim(runtime.database, time.time() - runtime.project.settings.retention.in_app, _PAGE)


async def _unpaused(runtime: Runtime) -> int:
    return await timers.wake_unpaused(runtime.database, _PAGE)


async def _forwarded(runtime: Runtime) -> int:
    return _PAGE if await collect_receipts(runtime) else 0


async def _rollups(runtime: Runtime) -> int:
    return await rollups.fold(runtime.database, _PAGE)


async def sweep(runtime: Runtime) -> int:
    """Give a timer to what is unfinished but has neither a timer nor, it seems, a message."""
    depths = await runtime.broker.declare()
    backlogged = [
        key for lane, (waiting, _) in depths.items() if waiting for key in routing_keys(runtime.project, lane)
    ]
    external = [name for name, channel in runtime.project.settings.channels.items() if channel.external]
    if adopted := await timers.adopt_orphans(runtime.database, ORPHAN_AGE, backlogged, external, _PAGE):
        log.warning("orphans_adopted", count=adopted)
    return adopted


# Each does a page of work and says how much; after a full page it runs again at once.
_JOBS: dict[str, tuple[float, Callable[[Runtime], Awaitable[int]]]] = {
    "partitions": (HOUR, _partitions),
    "inbox": (MINUTE, _inbox),
    "sealed": (15, _sealed),
    "devices": (HOUR, _devices),
    "feeds": (HOUR, _feeds),
    "stops": (HOUR, _stops),
    "unpaused": (0.5, _unpaused),
    "forwarded": (1, _forwarded),
    "rollups": (5, _rollups),
    "sweep": (MINUTE, sweep),
}


async def start_upkeep(runtime: Runtime) -> None:
    for name in _JOBS:
        if name != "forwarded" or runtime.region:
            await _set(runtime, name, 0)


async def run_upkeep(runtime: Runtime, due: list[Timer]) -> None:
    for timer in due:
        if timer.key in _JOBS:
            every, job = _JOBS[timer.key]
            await _set(runtime, timer.key, 0 if await job(runtime) >= _PAGE else every)


async def _set(runtime: Runtime, name: str, delay: float) -> None:
    # A tier of its own for each, so that a slow job delays no other.
    await timers.set_timers(runtime.database, [NewTimer(KIND, name, f"{KIND}.{name}", delay)])
