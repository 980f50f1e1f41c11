"""What was missed, and replaying it: first a count, then the deed."""

from datetime import UTC, datetime

from aiohttp import web

from ...operations.replay import replay
from ...operations.why import latest_missed
from ...schema.reasons import MEANINGS
from ...schema.selection import ReplayRequest
from ...schema.states import Reason, State
from ...store import rollups
from ..endpoint import validated
from .overview import period_of
from .visit import EVERYONE, OPERATORS, Pages, Visit

pages = Pages()
_FILTERS = ("reason", "channel", "since", "events")


@pages("GET /dead-letters", EVERYONE, "Dead letters")
async def dead_letters(visit: Visit) -> web.Response:
    database = visit.runtime.database
    period, since = period_of(visit, "7d")
    groups: dict[tuple[str, str, str], int] = {}
    for row in await rollups.read(database, "notification_counts", since):
        if row["state"] in (State.DEAD, State.EXPIRED) or row["reason"] == Reason.UNKNOWN_RECIPIENT:
            key = row["state"], row["reason"], row["channel"]
            groups[key] = groups.get(key, 0) + row["count"]
    notifications, events = await latest_missed(database, since, 25)
    return visit.show(
        "dead_letters",
        period=period,
        since=datetime.fromtimestamp(since, UTC).isoformat(),
        groups=groups,
        unrouted=[row for row in await rollups.read(database, "event_counts", since) if row["reason"]],
        notifications=notifications,
        events=events,
        meanings=MEANINGS,
    )


@pages("POST /replay", OPERATORS)
async def replay_missed(visit: Visit) -> web.Response:
    filters, is_confirmed = visit.given(*_FILTERS), bool(visit.form.get("confirmed"))
    request = validated(ReplayRequest, filters | {"dry_run": not is_confirmed})
    if not is_confirmed:
        return visit.show("replay", filters=filters, found=await replay(visit.runtime, request))
    await visit.record("replay", **filters)
    return visit.done("/dead-letters", f"Replayed {(await replay(visit.runtime, request)).total:,}.")
