"""Takes up changed rules and templates without a restart. A bad edit leaves the old ones running."""

import asyncio

from ..config.document import ConfigError
from ..config.load import load_project
from ..config.project import Project
from ..delivery.providers import provider_kinds
from ..store.runtime import Runtime
from ..telemetry import metrics
from ..telemetry.logs import locate, log

_EVERY = 0.5


async def watch_files(runtime: Runtime) -> None:
    previous, tried = None, runtime.project.stamp
    while not runtime.stopping.is_set():
        current = await asyncio.to_thread(runtime.project.current_stamp)
        # Only once the files have stood still, since half of a file can be a valid configuration.
        if current == previous and current != tried:
            tried = current
            await _reload(runtime)
        previous = current
        await runtime.patiently.rest(_EVERY)


async def _reload(runtime: Runtime) -> None:
    try:
        project = await asyncio.to_thread(load_project, runtime.project.path, provider_kinds())
        old, new = _wiring(runtime.project), _wiring(project)
        if changed := [part for part in old if old[part] != new[part]]:
            raise ConfigError([f"a change to {', '.join(changed)} needs a restart"])
    except Exception as error:
        log.error("reload_failed", faults=error.faults if isinstance(error, ConfigError) else [locate(error)])
        metrics.CONFIG_STALE.set(1)
    else:
        runtime.project = project
        log.info("reloaded", rules=len(project.rules))
        metrics.CONFIG_STALE.set(0)


def _wiring(project: Project) -> dict[str, object]:
    """What consumers, queues and connections were built from."""
    settings = project.settings
    return {
        "namespace": settings.namespace,
        "the topics or starts of sources": {
            topic: (type(one), one.start) for topic, one in project.topics.items()
        },
        "the lanes of priorities": {
            name: (tier.lane, tier.urgent) for name, tier in settings.priorities.items()
        },
        "the providers of channels": {name: channel.providers for name, channel in settings.channels.items()},
        "providers": settings.providers,
        "router": settings.router,
        "worker": settings.worker,
        "regions": settings.regions,
    }
