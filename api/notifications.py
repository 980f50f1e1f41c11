"""Sending events, following them, and dry runs."""

import uuid
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from ..config.units import DAY
from ..operations.explain import Explanation, explain
from ..operations.intake import OWN_SHAPE, read_event, to_intake
from ..operations.stopping import add_stop
from ..operations.why import why
from ..schema.event import MAX_EVENT_BYTES, Event, Rejected, parse_json
from ..schema.fields import Id, Text
from ..schema.ids import digest
from ..schema.notification import Move, Verdict
from ..schema.selection import StopRequest
from ..schema.states import EventReason, State
from ..store import trail
from ..store.outage import Unreachable
from ..store.transitions import transition
from .endpoint import MAX_BATCH, Endpoints, Request, refusal, validated
from .operate import StopInForce
from .problems import Problem, invalid

endpoint = Endpoints()
_MAY_HAVE_GONE = (State.QUEUED, State.RETRYING, State.SENT, State.UNKNOWN, State.DELIVERED)
OneOrMany = Event | Annotated[list[Event], Field(min_length=1, max_length=MAX_BATCH)]


class Accepted(BaseModel):
    id: str = Field(description="The event's id, or the first one's. An event that had none is given one.")
    ids: list[str] = Field(description="Every event's id, in order.")


class Step(BaseModel):
    at: datetime
    state: str | None
    reason: str | None
    detail: str | None
    due_at: datetime | None
    attempt: int | None
    receipt: str | None = Field(description="Set when the step was a provider's report.")
    device: str | None
    outcome: str | None = Field(description="Set when the step was a provider call.")
    provider: str | None


class NotificationStatus(BaseModel):
    notification_id: uuid.UUID
    rule: str
    recipient_id: str | None
    channel: str
    priority: str
    delivery_state: str
    reason: str | None
    detail: str | None
    provider: str | None
    address: str | None = Field(description="Masked.")
    created_at: datetime
    sent_at: datetime | None
    delivered_at: datetime | None
    digest_id: uuid.UUID | None = Field(description="The notification that it was merged into.")
    history: list[Step]


class EventStatus(BaseModel):
    event_id: uuid.UUID
    event_source_id: str | None
    event_type: str | None
    source: str | None
    correlation_id: str
    outcome: str
    reason: str | None
    detail: str | None
    received_at: datetime
    notifications: list[NotificationStatus]


class Trail(BaseModel):
    events: list[EventStatus]
    truncated: bool


@endpoint(
    "POST /api/notifications",
    "send",
    Accepted,
    takes=OneOrMany,
    status=202,
    headers={
        "Idempotency-Key": "Makes the request safe to repeat: events without an id get one derived from it.",
        "traceparent": "Carried to the logs and the trail.",
    },
)
async def send_events(request: Request) -> dict[str, Any]:
    """Send one event, or a list of up to 1,000.

    The answer is 202 only once Kafka has them all. If one is invalid, none is sent.
    """
    bodies, is_list = await request.batch()
    idempotency_key = validated(Text | None, request.http.headers.get("Idempotency-Key"), "Idempotency-Key")
    seed = digest(request.key.name, idempotency_key) if idempotency_key else uuid.uuid4().hex
    traceparent = request.http.headers.get("traceparent", "")
    headers = (("traceparent", traceparent.encode()),) if traceparent.isascii() and traceparent else ()
    ids, records, rejections = [], [], []
    for index, body in enumerate(bodies):
        try:
            event = read_event(body)
            ids.append(event.id or str(uuid.UUID(digest(seed, str(index)))))
            records.append(
                to_intake(
                    request.runtime.project, event, body if event.id else _with_id(body, ids[-1]), headers
                )
            )
        except Rejected as rejection:
            rejections.append(((index,) if is_list else (), rejection))
    if rejections:
        raise refusal(rejections)
    if idempotency_key:
        await _check_same_request(request, seed, bodies)
    await request.runtime.kafka.produce(records)
    return {"id": ids[0], "ids": ids}


def _with_id(body: bytes, event_id: str) -> bytes:
    body = msgspec.json.encode(parse_json(body) | {"id": event_id})
    if len(body) > MAX_EVENT_BYTES:
        raise Rejected(EventReason.TOO_LARGE, f"with its id it passes {MAX_EVENT_BYTES:,} bytes")
    return body


async def _check_same_request(request: Request, seed: str, bodies: list[bytes]) -> None:
    """A courtesy, so it is skipped without Redis: the derived ids alone prevent duplicates."""
    content = msgspec.json.encode([parse_json(body) for body in bodies], order="sorted")
    fingerprint = next(request.runtime.keyring.fingerprints(content))
    with suppress(Unreachable):
        if not await request.runtime.redis.run(
            "requests", key=seed, fingerprint=fingerprint, lifetime=int(DAY)
        ):
            raise invalid([(("Idempotency-Key",), "was used before with another body")])


@endpoint("GET /api/notifications/{id}", "read", Trail)
async def read_trail(request: Request) -> Trail:
    """What became of an event, by its id, its correlation id or the id of one of its notifications.

    It is 404 until a router has read the event.
    """
    story = await why(request.runtime.database, request.path("id"), recipients=False)
    if not story["events"]:
        raise Problem(404, "The trail has no such id. An event appears once a router has read it.")
    return Trail.model_validate(story)


class Cancellation(BaseModel):
    """Give one of event, key and recipient. The other fields narrow it."""

    model_config = ConfigDict(extra="forbid")

    event: Id | None = Field(None, description="An event's id. The event need not have arrived yet.")
    key: Id | None = Field(None, description="A cancel key. It also covers events that come later.")
    recipient: Id | None = Field(None, description="Their notifications of events up to now.")
    source: Text | None = None
    event_type: Text | None = None
    rule: Text | None = None
    channel: Text | None = None


@endpoint("POST /api/cancellations", "send", StopInForce, takes=Cancellation, status=201)
async def cancel(request: Request) -> StopInForce:
    """Cancel what has not been sent yet, of one event, one cancel key or one recipient."""
    wanted = await request.body(Cancellation)
    if not (wanted.event or wanted.key or wanted.recipient):
        raise invalid([((), "give one of event, key and recipient")])
    stop = validated(StopRequest, wanted.model_dump() | {"effect": "cancel"})
    return StopInForce.model_validate(await add_stop(request.runtime, stop, request.actor))


@endpoint("POST /api/notifications/{id}/delivered", "send", Trail)
async def confirm_delivery(request: Request) -> Trail:
    """Report that a notification has reached its recipient, which calls off its fallback."""
    database = request.runtime.database
    found = await trail.load(database, [str(validated(uuid.UUID, request.path("id"), "id"))])
    if not found:
        raise Problem(404, "There is no such notification.")
    if found[0].state not in _MAY_HAVE_GONE:
        raise Problem(409, f"It is {found[0].state}, so it cannot have been delivered.")
    device = found[0].notification.terms.device
    confirmed = Verdict(State.DELIVERED, detail=f"reported by {request.actor}")
    await transition(database, [Move(found[0].notification, confirmed)])
    return Trail.model_validate(
        await why(database, device.parent_id if device else found[0].notification.id, recipients=False)
    )


@endpoint("POST /api/explain", "explain", list[Explanation], takes=OneOrMany)
async def explain_events(request: Request) -> list[Explanation]:
    """Show the rules, checks and messages that events would meet. Nothing is sent or written."""
    bodies, _ = await request.batch()
    return await explain(request.runtime, bodies, OWN_SHAPE)
