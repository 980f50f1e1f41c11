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
from ..store.stops import Stop
from ..store.timers import Timer
from ..store.transitions import transition

_PAGE = 2000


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
    if request.effect == "cancel" and until is None:
        until = time.time()  # what is still in Kafka is covered, and what is yet to happen is not
        if since and since > until:
            raise InvalidField("until", "is needed when since is in the future")
    stop = Stop(
        request.effect,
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
        and selection.channel in (None, *rule.channels)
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
    cursors = {int(timer.key): timer.cursor for timer in due}
    for stop in await stops.load(database, list(cursors)):
        page = await stops.waiting(database, stop, cursors[stop.id], _PAGE)
        waiting = [stored.notification for stored in await trail.load(database, page)]
        await transition(database, [Move(one, stop.verdict(one)) for one in waiting if stop.covers(one)])
        if len(page) == _PAGE:
            await timers.set_timers(database, stops.CANCEL, [str(stop.id)], stops.CANCEL, cursor=page[-1])
