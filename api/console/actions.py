"""Who did what."""

from aiohttp import web

from ...operations.audit.holds import holds_in_force
from ...schema.fields import RowId
from ...store import actions
from ..endpoint import validated
from .visit import AUDITORS, OPERATORS, Pages, Visit

pages = Pages()
_PAGE = 100


@pages("GET /actions", OPERATORS + AUDITORS, "Actions")
async def log(visit: Visit) -> web.Response:
    database = visit.runtime.database
    before = validated(RowId | None, visit.form.get("before"), "before")
    rows = await actions.latest(database, before, _PAGE)
    return visit.show(
        "actions", actions=rows, has_more=len(rows) == _PAGE, holds=await holds_in_force(database)
    )
