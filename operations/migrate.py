"""Makes the servers ready for a project: tables, partitions, topics, queues and each source's start."""

from functools import partial

from ..store.migrations import apply_migrations
from ..store.runtime import Runtime
from ..store.sources import register


async def migrate(runtime: Runtime) -> list[str]:
    """Safe to repeat. Returns the migrations that it applied."""
    project, patiently = runtime.project, runtime.patiently
    applied = await patiently(partial(apply_migrations, runtime.database))
    await patiently(partial(runtime.prepare, project))
    await patiently(runtime.broker.declare)
    await patiently(runtime.ledger.read)
    intake = [project.intake_topic(tier) for tier in project.settings.priorities]
    await patiently(partial(runtime.kafka.create_topics, intake, project.settings.router.intake_partitions))
    for source in project.topics.values():
        await patiently(partial(register, runtime, source))
    return applied
