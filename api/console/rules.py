"""The rules in force, and the stop button."""

from aiohttp import web

from ...operations.stopping import add_stop
from ...schema.errors import InvalidField
from ...schema.fields import RowId
from ...schema.selection import StopRequest
from ...store import stops
from ..endpoint import validated
from .visit import EVERYONE, OPERATORS, Pages, Visit

pages = Pages()


@pages("GET /rules", EVERYONE, "Rules")
async def rules(visit: Visit) -> web.Response:
    in_force = await stops.in_force(visit.runtime.database)
    others = ("key", "source", "channel", "event_type", "since", "until")
    paused = {
        one["rule"]: one
        for one in in_force
        if one["effect"] == "pause" and not any(one[name] for name in others)
    }
    return visit.show("rules", rules=visit.runtime.project.rules.values(), stops=in_force, paused=paused)


@pages("POST /pause", OPERATORS)
async def pause(visit: Visit) -> web.Response:
    request = validated(StopRequest, visit.given("rule") | {"effect": "pause"})
    await visit.record("pause", rule=request.rule)
    await add_stop(visit.runtime, request, visit.user.actor)
    return visit.done("/rules", f"{request.rule} is paused. What it has queued is held too.")


@pages("POST /resume", OPERATORS)
async def resume(visit: Visit) -> web.Response:
    stop_id = validated(RowId, visit.form.get("stop"), "stop")
    await visit.record("resume", stop_id=stop_id)
    if not await stops.lift(visit.runtime.database, [stop_id], visit.user.actor):
        raise InvalidField("stop", "there is no such pause in force")
    return visit.done("/rules", "Resumed. What was held goes on, unless it has expired.")
