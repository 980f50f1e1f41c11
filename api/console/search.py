"""One box for any id or address, and the timeline that says what happened and why."""

import msgspec
from aiohttp import web

from ...operations.audit.subject import report_on
from ...operations.suppress import listed_addresses
from ...operations.why import why
from ...schema.errors import InvalidField
from ...schema.reasons import MEANINGS
from ...store.recipients import load_recipient
from .visit import AUDITORS, EVERYONE, Pages, Visit

pages = Pages()
_FEW, _MANY = 10, 100


@pages("GET /search", EVERYONE, "Search")
async def search(visit: Visit) -> web.Response:
    runtime, wanted = visit.runtime, visit.form.get("q", "").strip()
    if not wanted:
        return visit.show("search", wanted="")
    limit, with_messages = _MANY if visit.form.get("more") else _FEW, visit.user.role == "operator"
    story = await why(runtime.database, wanted, limit, messages=with_messages)
    if shown := [one for event in story["events"] for one in event["notifications"] if "message" in one]:
        await visit.record(
            "read messages", recipients=sorted({one["recipient_id"] for one in shown})[:20], count=len(shown)
        )
    profile = await load_recipient(runtime.database, story["recipient_id"] or wanted)
    addresses = [profile["email"], profile["phone"]] if profile else [wanted]
    return visit.show(
        "search",
        wanted=wanted,
        story=story,
        profile=profile,
        listed=await listed_addresses(runtime, addresses),
        meanings=MEANINGS,
        has_more=story["truncated"] and limit == _FEW,
    )


@pages("POST /subject", AUDITORS)
async def download_subject(visit: Visit) -> web.Response:
    if not (wanted := visit.given("q").get("q")):
        raise InvalidField("q", "is required")
    report = await report_on(visit.runtime, wanted, None, None)
    await visit.record(
        "subject report", recipients=sorted({one["recipient_id"] for one in report["messages"]})
    )
    return web.Response(
        body=msgspec.json.format(msgspec.json.encode(report)),
        content_type="application/json",
        headers={"Content-Disposition": 'attachment; filename="subject.json"', "Cache-Control": "no-store"},
    )
