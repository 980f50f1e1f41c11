"""Rebuilds the queues from the trail. Workers drop whatever the ledger or the trail knows to be sent."""

from collections import Counter
from functools import partial

from ..schema.ids import FIRST_ID
from ..schema.states import Reason
from ..store import trail
from ..store.database import queries
from ..store.dispatch import dispatch
from ..store.runtime import Runtime

_SQL = queries("recover")
_PAGE = 2000


async def recover(runtime: Runtime, cause: str) -> Counter[tuple[str, str]]:
    """Publish again all that is queued, the most urgent tier first, and count it by tier and channel."""
    database, patiently = runtime.database, runtime.patiently
    await patiently(runtime.broker.declare)
    routes = await patiently(partial(database.rows, _SQL["routes"]))
    counts: Counter[tuple[str, str]] = Counter()
    for tier, channel, until in sorted(routes, key=lambda route: runtime.project.urgency(route[0])):
        page = partial(
            database.rows,
            _SQL["page"],
            tier=tier,
            channel=channel,
            until=until,
            limit=_PAGE,
            reason=Reason.RECOVERED,
            cause=cause,
        )
        after_time, after_id = "-infinity", FIRST_ID
        while rows := await patiently(partial(page, after_time=after_time, after_id=after_id)):
            queued = await patiently(partial(trail.still_queued, database, [row[1] for row in rows]))
            await patiently(partial(dispatch, runtime, queued, replayed=True))
            counts[tier, channel] += len(queued)
            after_time, after_id = rows[-1]
    return counts
