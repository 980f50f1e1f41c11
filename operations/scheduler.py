"""Fires timers. Each tier is drained by a task of its own, so urgent timers never wait behind bulk."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from ..schema.errors import PostbellError
from ..store import digests, stops, timers, topics
from ..store.isolation import isolating
from ..store.outage import until_stopped
from ..store.runtime import Runtime
from ..store.timers import Timer
from ..telemetry.logs import locate, log
from . import upkeep
from .announce import STATUS, announce
from .audit.erase import ERASE, finish_erasures
from .audit.retention import ARCHIVE, archive_next, plan_pass
from .campaigns.model import CAMPAIGN
from .campaigns.pace import pace_campaigns
from .fanout import expand
from .flush import flush_digests
from .release import release
from .stopping import mark_cancelled

_POLL = 0.1
_BATCH = 500
_LEASE = 15.0
_HANDLERS: dict[str, Callable[[Runtime, list[Timer]], Awaitable[None]]] = {
    timers.SEND: release,
    digests.DIGEST: flush_digests,
    topics.PAGE: expand,
    STATUS: announce,
    CAMPAIGN: pace_campaigns,
    stops.CANCEL: mark_cancelled,
    ARCHIVE: archive_next,
    ERASE: finish_erasures,
    upkeep.KIND: upkeep.run_upkeep,
}


async def run_scheduler(runtime: Runtime) -> None:
    await runtime.patiently(partial(upkeep.start_upkeep, runtime))
    await runtime.patiently(partial(plan_pass, runtime.database))
    log.info("scheduler_started")
    draining: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        while not runtime.stopping.is_set():
            waits = await runtime.patiently(partial(timers.next_due, runtime.database))
            for tier, wait in waits.items():
                if wait <= 0 and (tier not in draining or draining[tier].done()):
                    draining[tier] = tasks.create_task(until_stopped(_drain(runtime, tier)))
            await runtime.patiently.rest(_POLL)


async def _drain(runtime: Runtime, tier: str) -> None:
    async def fire(due: list[Timer]) -> None:
        await runtime.patiently(partial(_HANDLERS[due[0].kind], runtime, due))
        await runtime.patiently(partial(timers.take, runtime.database, due))

    async def leave_for_later(timer: Timer, error: Exception) -> None:
        cause = str(error) if isinstance(error, PostbellError) else locate(error)
        log.error("timer_failed", kind=timer.kind, key=timer.key, error=cause)

    lease = partial(timers.lease, runtime.database, tier, _BATCH, _LEASE)
    while not runtime.stopping.is_set() and (due := await runtime.patiently(lease)):
        for kind in {timer.kind for timer in due}:
            await isolating([timer for timer in due if timer.kind == kind], fire, leave_for_later)
