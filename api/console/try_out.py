"""Previewing a template, and explaining or sending a test event."""

import uuid
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from ...operations.explain import explain
from ...operations.intake import OWN_SHAPE, read_event, to_intake
from ...operations.preview import preview, read_data, read_profile
from ...schema.errors import PostbellError
from ...schema.event import Rejected, parse_json
from ...schema.reasons import MEANINGS
from .visit import EVERYONE, OPERATORS, Pages, Visit

pages = Pages()


@pages("GET /templates", EVERYONE, "Templates")
@pages("POST /templates", EVERYONE)
async def templates(visit: Visit) -> web.Response:
    project = visit.runtime.project
    names = sorted({one.source.name for one in project.templates})
    name = visit.form.get("name") or next(iter(names), "")
    data, locale = visit.form.get("data", "").strip() or "{}", visit.form.get("locale", "").strip()
    messages, refusal = {}, None
    try:
        messages = preview(project, name, None, read_profile("{}", locale, None), read_data(data))
    except (PostbellError, ValueError, RecursionError) as error:
        refusal = str(error).replace("in --data", "as data")
    return visit.show(
        "templates", names=names, name=name, data=data, locale=locale, messages=messages, refusal=refusal
    )


@pages("GET /try", OPERATORS, "Try an event")
async def form(visit: Visit) -> web.Response:
    patterns = (pattern for rule in visit.runtime.project.rules.values() for pattern in rule.event)
    sample = {
        "type": next((one for one in patterns if "*" not in one), "order.shipped"),
        "user_id": "",
        "data": {},
    }
    return visit.show("try", event=msgspec.json.format(msgspec.json.encode(sample)).decode())


@pages("POST /try", OPERATORS)
async def try_event(visit: Visit) -> web.Response:
    runtime, text = visit.runtime, visit.form.get("event", "")
    try:
        event = read_event(text.encode())
    except Rejected as rejection:
        return visit.show("try", 422, event=text, refusal=str(rejection))
    if visit.form.get("action") != "send":
        await visit.record("explain", event_type=event.type, recipient_id=event.user_id)
        (explanation,) = await explain(runtime, [text.encode()], OWN_SHAPE)
        return visit.show("try", event=text, explanation=explanation, meanings=MEANINGS)
    event_id = event.id or f"test-{uuid.uuid4().hex[:12]}"
    await visit.record("send", event_type=event.type, event_id=event_id, recipient_id=event.user_id)
    body = msgspec.json.encode(parse_json(text.encode()) | {"id": event_id})
    await runtime.kafka.produce([to_intake(runtime.project, event, body)])
    return visit.done(f"/search?{urlencode({'q': event_id, 'live': 1})}", "Kafka has the event.")
