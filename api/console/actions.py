"""Who did what."""

from typing import Annotated

from aiohttp import web
from pydantic import Field

from ...operations.audit.holds import holds_in_force
from ...store import actions
from ..endpoint import validated
from .visit import AUDITORS, OPERATORS, Pages, Visit

pages = Pages()
_PAGE = 100


@pages("GET /actions", OPERATORS + AUDITORS, "Actions")
async def log(visit: Visit) -> web.Response:
    database = visit.runtime.database
    before = validated(Annotated[int, Field(ge=1, lt=2**63)] | None, visit.form.get("before"), "before")
    rows = await actions.latest(database, before, _PAGE)
    return visit.show(
        "actions", actions=rows, has_more=len(rows) == _PAGE, holds=await holds_in_force(database)
    )
