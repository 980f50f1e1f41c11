"""Makes the servers ready for a project: tables, partitions, topics, queues and each source's start."""

from functools import partial

from ..store.database import queries
from ..store.migrations import apply_migrations
from ..store.runtime import Runtime
from ..store.sources import register
from ..store.trail import save_sinks


async def migrate(runtime: Runtime) -> list[str]:
    """Safe to repeat. Returns the migrations that it applied."""
    project, patiently = runtime.project, runtime.patiently
    applied = await patiently(partial(apply_migrations, runtime.database))
    await patiently(partial(runtime.prepare, project))
    await patiently(partial(save_sinks, runtime.database, project.settings.status, drop_others=True))
    await patiently(runtime.address_key)
    await patiently(runtime.broker.declare)
    is_new = any(name.startswith("0001") for name in applied)  # so there is no lost claim to wait out
    await patiently(runtime.ledger.start_over if is_new else runtime.ledger.read)
    topics = [project.intake_topic(tier) for tier in project.settings.priorities]
    topics += [sink.topic for sink in project.settings.status if sink.topic]
    await patiently(partial(runtime.kafka.create_topics, topics, project.settings.router.intake_partitions))
    for source in project.topics.values():
        await patiently(partial(register, runtime, source))
    if runtime.region:
        epoch = await patiently(partial(runtime.database.value, queries("failovers")["last_epoch"]))
        await patiently(partial(runtime.region.enrol, epoch))
    return applied
