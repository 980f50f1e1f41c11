"""Runs roles until a signal, then lets them finish what is in flight."""

import asyncio
import gc
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from ..api.app import run_api
from ..api.console.visit import Page
from ..delivery.worker import run_worker, select_lanes
from ..operations import monitor
from ..operations.regions import keep_lease
from ..operations.reload import watch_files
from ..operations.scheduler import run_scheduler
from ..router.consumer import run_router
from ..schema.errors import PostbellError
from ..store.migrations import require_migrated
from ..store.outage import until_stopped
from ..store.runtime import Runtime
from ..telemetry.health import serving
from ..telemetry.logs import log
from .process import raise_file_limit
from .session import run

_GRACE = 15.0  # beyond the longest provider timeout


@dataclass(frozen=True)
class Roles:
    router: bool = False
    worker: bool = False
    scheduler: bool = False
    api: tuple[str, int] | None = None  # where it listens
    channels: Sequence[str] = ()
    lanes: Sequence[str] = ()
    extra_pages: Sequence[Page] = ()  # of the console

    def servers(self) -> list[str]:
        """Those without which it cannot do its job."""
        moves_messages = self.router or self.worker or self.scheduler
        return [
            "PostgreSQL",
            *["Redis", "RabbitMQ"] * moves_messages,
            *["Kafka"] * bool(self.router or self.api),
        ]


def serve(config: Path, roles: Roles) -> None:
    run(config, lambda runtime: _until_signal(runtime, roles), needs_tables=False, patience=None)


async def _until_signal(runtime: Runtime, roles: Roles) -> None:
    loop = asyncio.get_running_loop()
    gc.freeze()  # what is loaded by now stays
    raise_file_limit()
    try:
        async with asyncio.timeout(None) as deadline:

            def stop() -> None:
                if not runtime.stopping.is_set():
                    log.info("stopping")
                    runtime.stopping.set()
                    deadline.reschedule(loop.time() + _GRACE + runtime.project.longest_timeout())

            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, stop)
            loop.add_signal_handler(signal.SIGHUP, lambda: None)  # the files are watched anyway
            await until_stopped(run_roles(runtime, roles))
    except TimeoutError:
        raise PostbellError("Stopped before all was recorded. The rest will be delivered again.") from None
    log.info("stopped")


async def run_roles(runtime: Runtime, roles: Roles) -> None:
    lanes = select_lanes(runtime.project, roles.channels, roles.lanes) if roles.worker else []
    host, port = runtime.environment.metrics_host, runtime.environment.metrics_port
    async with AsyncExitStack() as stack:
        if port:
            try:
                stack.enter_context(serving(runtime.health, host, port))
            except OSError as error:
                raise PostbellError(f"Metrics cannot be served on {host}:{port}: {error.strerror}") from None
        stack.callback(asyncio.create_task(monitor.keep_beating(runtime)).cancel)
        await runtime.patiently(lambda: require_migrated(runtime.database))
        if runtime.region:
            # Without the lease no role touches the trail, so none routes, fires timers or accepts changes.
            runtime.database.fence = runtime.region.require
            stack.callback(asyncio.create_task(keep_lease(runtime.region)).cancel)
        running = [watch_files(runtime)]
        if port or roles.api:
            running.append(monitor.watch_servers(runtime, roles.servers()))
        if roles.api:
            running.append(run_api(runtime, *roles.api, roles.extra_pages))
        if roles.router:
            running.append(run_router(runtime))
        if roles.worker:
            running.append(run_worker(runtime, lanes))
        if roles.scheduler:
            running.append(run_scheduler(runtime))
        if roles.scheduler and port:
            running.append(monitor.watch_installation(runtime))
        async with asyncio.TaskGroup() as tasks:
            for role in running:
                tasks.create_task(until_stopped(role))
