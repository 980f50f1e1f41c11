"""Campaigns, their progress and their controls."""

from aiohttp import web

from ...operations.campaigns.control import Action, control_campaign, summary_of
from ...operations.campaigns.model import load_campaigns
from ...schema.fields import Text
from ..endpoint import validated
from .visit import EVERYONE, OPERATORS, Pages, Visit

pages = Pages()


@pages("GET /campaigns", EVERYONE, "Campaigns")
async def campaigns(visit: Visit) -> web.Response:
    stored = await load_campaigns(visit.runtime.database)
    return visit.show("campaigns", campaigns=[(one, summary_of(one)) for one in reversed(stored)])


@pages("POST /campaigns", OPERATORS)
async def control(visit: Visit) -> web.Response:
    name, action = (
        validated(Text, visit.form.get("name"), "name"),
        validated(Action, visit.form.get("action"), "action"),
    )
    if (
        action == "cancel"
        and (asking := visit.ask(f"Cancel {name}?", "Members who have not had it yet never will."))
        is not None
    ):
        return asking
    await visit.record(f"{action} campaign", name=name)
    status = await control_campaign(visit.runtime, name, action, visit.user.actor)
    return visit.done("/campaigns", f"{name} is {status.state}.")
