"""The stop button: pause, resume and cancel."""

import time
from typing import Any

from ..config.document import suggest
from ..config.project import Project
from ..schema.errors import InvalidField
from ..schema.notification import Move
from ..schema.selection import Selection, StopRequest
from ..store import stops, timers, trail
from ..store.runtime import Runtime
from ..store.standing import Standing
from ..store.stops import Stop
from ..store.timers import NewTimer, Timer
from ..store.transitions import transition

_PAGE = 2000
_SCOPES = ("event", "key", "recipient")


async def add_stop(runtime: Runtime, request: StopRequest, actor: str) -> dict[str, Any]:
    """It is in force for every worker within a second of this returning."""
    project, database = runtime.project, runtime.database
    # A stop with a misspelt name would stop nothing, and look as if it had.
    if (
        request.rule
        and request.rule not in project.rules
        and not await stops.rule_is_in_use(database, request.rule)
    ):
        raise InvalidField("rule", f"there is no rule {request.rule!r}{suggest(request.rule, project.rules)}")
    if request.channel and request.channel not in (channels := project.settings.channels):
        raise InvalidField(
            "channel", f"there is no channel {request.channel!r}{suggest(request.channel, channels)}"
        )
    since = request.since.timestamp() if request.since else None
    until = request.until.timestamp() if request.until else None
    scope, key = next(((scope, key) for scope in _SCOPES if (key := getattr(request, scope))), ("all", ""))
    if request.effect == "cancel" and until is None and scope in ("all", "recipient"):
        until = time.time()  # what is still in Kafka is covered, and what is yet to happen is not
        if since and since > until:
            raise InvalidField("until", "is needed when since is in the future")
    stop = Stop(
        request.effect,
        scope,  # type: ignore[arg-type]
        key,
        event_type=request.event_type,
        rule=request.rule,
        source=request.source,
        channel=request.channel,
        since=since,
        until=until,
        note=request.note,
    )
    (stop_id,) = await stops.add(database, [stop], actor)
    return await stops.show(database, stop_id)


def urgent_rules_covered(project: Project, selection: Selection) -> list[str]:
    return [
        rule.name
        for rule in project.rules.values()
        if project.settings.priorities[rule.priority].urgent
        and selection.rule in (None, rule.name)
        and selection.channel in (None, *rule.all_channels)
        and (not selection.event_type or rule in project.rules_for(selection.event_type))
        and not selection.filters().keys() & {"event", "key"}
    ]


async def pauses_matching(runtime: Runtime, selection: Selection) -> list[int]:
    """The pauses that were made with these filters, and perhaps more."""
    return [
        stop["stop_id"]
        for stop in await stops.in_force(runtime.database)
        if stop["effect"] == "pause"
        and all(stop[name] == value for name, value in selection.filters().items())
    ]


async def mark_cancelled(runtime: Runtime, due: list[Timer]) -> None:
    """Show in the trail now what would otherwise be cancelled only when its own timer fires."""
    database = runtime.database
    size = max(_PAGE // len(due), min(_PAGE, 50))
    pages = await stops.waiting(database, {int(timer.key): timer.cursor for timer in due}, size)
    if not (
        waiting := [
            stored.notification
            for stored in await trail.load(database, {one for page in pages.values() for one in page})
        ]
    ):
        return
    standing = Standing(stops=await stops.load(database, list(pages)))
    await transition(
        database, [Move(one, verdict) for one in waiting if (verdict := standing.stopped(one, "cancel"))]
    )
    unfinished = [(stop_id, page[-1]) for stop_id, page in pages.items() if len(page) == size]
    await timers.set_timers(
        database, [NewTimer(stops.CANCEL, str(key), stops.CANCEL, cursor=after) for key, after in unfinished]
    )
