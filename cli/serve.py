"""Runs roles until a signal, then lets them finish what is in flight."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..delivery.worker import run_worker, select_lanes
from ..operations.scheduler import run_scheduler
from ..router.consumer import run_router
from ..schema.errors import PostbellError
from ..store.migrations import require_migrated
from ..store.outage import until_stopped
from ..store.runtime import Runtime
from ..telemetry.logs import log
from .session import run

_GRACE = 15.0  # beyond the longest provider timeout


@dataclass(frozen=True)
class Roles:
    router: bool = False
    worker: bool = False
    scheduler: bool = False
    channels: Sequence[str] = ()
    lanes: Sequence[str] = ()


def serve(config: Path, roles: Roles) -> None:
    run(config, lambda runtime: _until_signal(runtime, roles), needs_tables=False, patience=None)


def relax_garbage_collector() -> None:
    """Batches make many objects that die young and hold no cycles, so collecting often only costs time."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


async def _until_signal(runtime: Runtime, roles: Roles) -> None:
    loop = asyncio.get_running_loop()
    relax_garbage_collector()
    try:
        async with asyncio.timeout(None) as deadline:

            def stop() -> None:
                if not runtime.stopping.is_set():
                    log.info("stopping")
                    runtime.stopping.set()
                    deadline.reschedule(loop.time() + _GRACE + runtime.project.longest_timeout())

            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop)
            await until_stopped(run_roles(runtime, roles))
    except TimeoutError:
        raise PostbellError("Stopped before all was recorded. The rest will be delivered again.") from None
    log.info("stopped")


async def run_roles(runtime: Runtime, roles: Roles) -> None:
    lanes = select_lanes(runtime.project, roles.channels, roles.lanes) if roles.worker else []
    await runtime.patiently(lambda: require_migrated(runtime.database))
    running: list[Awaitable[None]] = []
    if roles.router:
        running.append(run_router(runtime))
    if roles.worker:
        running.append(run_worker(runtime, lanes))
    if roles.scheduler:
        running.append(run_scheduler(runtime))
    async with asyncio.TaskGroup() as tasks:
        for role in running:
            tasks.create_task(until_stopped(role))
