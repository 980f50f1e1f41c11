"""Holding a region's lease, and taking over from a region that is lost."""

import asyncio
from collections.abc import Callable
from functools import partial

from psycopg.errors import InsufficientPrivilege

from ..schema.errors import PostbellError
from ..store.database import queries
from ..store.region import Holder, Region
from ..store.runtime import Runtime
from ..telemetry import metrics
from ..telemetry.logs import log
from .migrate import migrate
from .reception import collect_receipts

_SQL = queries("failovers")
_OVERTAKEN = "Another promotion has overtaken this one. See: postbell region status"


def region_of(runtime: Runtime) -> Region:
    if not runtime.region:
        raise PostbellError("The configuration has no `regions`.")
    return runtime.region


async def keep_lease(region: Region) -> None:
    """Until cancelled, since a role that is stopping needs the lease to record its last calls."""
    metrics.REGION_ACTIVE.labels(region.name).set_function(lambda: region.is_held)
    was_held = None
    while True:
        try:
            await region.renew()
        except PostbellError as error:
            log.warning("lease_not_renewed", cause=str(error))
        if was_held != region.is_held:
            was_held = region.is_held
            log.warning("region_active" if was_held else "region_standing_by", region=region.name)
        await asyncio.sleep(min(1, region.seconds / 4) if was_held else 0.25)


async def promote(runtime: Runtime, actor: str, report: Callable[[str], None]) -> None:
    """Make this the active region. After an interruption it carries on when run again."""
    region, database, patiently = region_of(runtime), runtime.database, runtime.patiently
    holder = await _fence(runtime, region)
    # A call that began in the lease's last moment has ended by then.
    wait = max(0, holder.lease_left + runtime.project.longest_timeout())
    report(f"Epoch {holder.epoch} is {region.name}'s. Waiting {wait:.0f} s for the last lease and its calls.")
    await asyncio.sleep(wait)

    if await patiently(partial(database.value, _SQL["is_replica"])):
        try:
            await database.value(_SQL["promote_database"])
        except InsufficientPrivilege:
            raise PostbellError(
                "This database role may not promote the replica. Promote it yourself, then run this again."
            ) from None
    await migrate(runtime)
    record = {"epoch": holder.epoch, "region": region.name, "fenced_at": holder.leased_until, "actor": actor}
    if replicated_until := await patiently(partial(database.value, _SQL["record"], **record)):
        report(f"The trail is whole up to {replicated_until:%Y-%m-%d %H:%M:%S} UTC.")
    while await patiently(partial(collect_receipts, runtime)):  # what they confirm is not sent again
        pass
    # Its queues may hold messages from an earlier turn, which another region has sent since.
    await patiently(runtime.ledger.start_over)
    if not await patiently(partial(region.activate, holder.epoch)):
        raise PostbellError(_OVERTAKEN)
    report(f"{region.name} is active.")


async def _fence(runtime: Runtime, region: Region) -> Holder:
    holder = await runtime.patiently(region.holder)
    if holder.region == region.name and holder.epoch == holder.active_epoch:
        raise PostbellError(f"{region.name} is active already. To rebuild its queues, run: postbell recover")
    if await runtime.patiently(partial(runtime.database.value, _SQL["last_epoch"])) < holder.active_epoch:
        raise PostbellError(
            f"This database lacks the trail of epoch {holder.active_epoch}, so its opt-outs and sends would "
            "be forgotten. Make it a replica of the active region's first."
        )
    # All that the takeover needs must answer before the active region is stopped.
    for probe in (runtime.ledger.read, runtime.broker.ping, runtime.kafka.ping):
        await runtime.patiently(probe)
    if holder.region != region.name and not await region.raise_epoch(holder.epoch):
        raise PostbellError(_OVERTAKEN)
    return await runtime.patiently(region.holder)
