"""Writes events and new notifications into the trail, and reads notifications back."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from ..config.message import MessageTemplate, TemplateSource
from ..config.settings import StatusSink
from ..schema.ids import span_of
from ..schema.notification import NO_TERMS, Move, Notification, Origin
from ..schema.states import EventOutcome, EventReason, Reason, State
from ..telemetry import metrics
from . import digests
from .database import Sql, queries, uuids

_SQL = queries("trail")


class EventRow(Struct, omit_defaults=True, gc=False):
    id: str
    occurred_at: float
    topic: str
    partition: int
    offset: int
    correlation_id: str
    outcome: EventOutcome
    traceparent: str | None = None
    source: str | None = None
    source_id: str | None = None
    type: str | None = None
    recipient_id: str | None = None
    reason: EventReason | None = None
    detail: str | None = None
    data: Raw | None = None  # on one line
    options: dict[str, Any] | None = None
    named: list[str] | None = None  # for erasure: those given inline, or its only recipient if not its user
    sealed: str | None = None
    keep_until: float | None = None
    first_received_at: float | None = None  # set by a replay


class Stored(Struct, gc=False):
    """A notification as the trail has it, with enough of its event to decide on it again."""

    notification: Notification
    state: State
    reason: Reason | None
    sent_at: float | None
    options: dict[str, Any] | None = None


class StoredEvent(Struct, gc=False):
    origin: Origin
    options: dict[str, Any] | None


class Progress(Struct, array_like=True, gc=False):
    state: State
    reason: Reason | None
    attempt: int  # the number of its next call
    released_at: float | None
    expires_at: float
    is_read: bool
    has_twin: bool


async def write_events(sql: Sql, events: list[EventRow]) -> None:
    if events:
        lines = b"\n".join(event.data or b"" for event in events).decode()
        await sql.rows(_SQL["write_events"], events=[replace(one, data=None) for one in events], data=lines)


async def take_unmatched(sql: Sql, ids: Collection[str]) -> dict[str, float]:
    """Remove those of the events that matched no rule, and return when each was received."""
    return dict(await sql.rows(_SQL["take_unmatched"], ids=uuids(ids))) if ids else {}


async def write_notifications(sql: Sql, moves: Sequence[Move]) -> None:
    """Each move gives a new notification its first state."""
    moves = [*moves, *(copy for move in moves for copy in move.copies)]
    rows = [
        {
            "id": (notification := move.notification).id,
            "event_id": (event := notification.event).id,
            "occurred_at": event.occurred_at,
            "source_id": event.source_id,
            "source": event.source,
            "event_type": event.type,
            "correlation_id": event.correlation_id,
            "traceparent": event.traceparent,
            "rule": notification.rule,
            "recipient_id": notification.recipient_id,
            "channel": notification.channel,
            **pins(notification),
            **verdict_fields(move),
        }
        for move in moves
    ]
    if rows:
        await sql.rows(_SQL["write_notifications"], notifications=rows)
        await digests.join(sql, moves)
        count_moves(moves)


def count_moves(moves: Iterable[Move]) -> None:
    moves = (move for move in moves if not (move.unchanged or move.notification.terms.device))
    kinds = Counter(
        (move.notification.priority, move.notification.channel, move.verdict.state, move.verdict.reason or "")
        for move in moves
    )
    for labels, number in kinds.items():
        metrics.NOTIFICATIONS.labels(*labels).inc(number)


def pins(notification: Notification) -> dict[str, object]:
    fields: dict[str, object] = {
        "priority": notification.priority,
        "expires_at": notification.expires_at,
        "address": notification.address,
        "template_version": notification.template_version,
        "profile": notification.profile,
    }
    for name in ("planned_at", "fallback_id", "members"):
        if value := getattr(notification, name):
            fields[name] = value
    if notification.terms != NO_TERMS:
        fields["terms"] = notification.terms
    return fields


def verdict_fields(move: Move) -> dict[str, object]:
    verdict = move.verdict
    if verdict.reason is None and verdict.due_at is None and verdict.detail is None:
        return {"state": verdict.state}
    return {name: getattr(verdict, name) for name in verdict.__struct_fields__}


async def load_bare(sql: Sql, ids: Collection[str], *, lock: bool = False) -> list[Stored]:
    """Of their events, only the ids. That is enough to change their state."""
    if lock and ids:
        await sql.rows(_SQL["lock"], ids=uuids(ids))
    return await sql.decode(list[Stored], _SQL["load"], ids=uuids(ids)) if ids else []


async def load(sql: Sql, ids: Collection[str], *, lock: bool = False) -> list[Stored]:
    if not (loaded := await load_bare(sql, ids, lock=lock)):
        return []
    events = await load_events(sql, {stored.notification.event.id for stored in loaded})
    loaded = [stored for stored in loaded if stored.notification.event.id in events]  # or just archived
    for stored in loaded:
        event = events[stored.notification.event.id]
        stored.notification.event, stored.options = event.origin, event.options
    return loaded


async def queued_of_events(sql: Sql, events: Collection[str]) -> list[Notification]:
    if not events:
        return []
    rows = await sql.rows(_SQL["queued_of_events"], events=uuids(events), **span_of(events))
    return [stored.notification for stored in await load(sql, [row[0] for row in rows])]


async def still_queued(sql: Sql, ids: Collection[str]) -> list[Notification]:
    """Those of the notifications, and of their devices' copies, that are queued."""
    rows = await sql.rows(_SQL["still_queued"], ids=uuids(ids), **span_of(ids)) if ids else []
    return [stored.notification for stored in await load(sql, [row[0] for row in rows])]


async def load_events(sql: Sql, ids: Iterable[str]) -> dict[str, StoredEvent]:
    return await sql.decode(dict[str, StoredEvent], _SQL["load_events"], ids=uuids(ids))


async def note_on_event(sql: Sql, event_id: str, note: str) -> None:
    await sql.rows(_SQL["note_on_event"], id=event_id, note=note)


async def progress(sql: Sql, ids: Iterable[str], *, lock: bool = False) -> dict[str, Progress]:
    """With `lock`, none of them can change until the transaction ends."""
    wanted = uuids(ids)
    if lock:
        await sql.rows(_SQL["lock"], ids=wanted)
    return await sql.decode(dict[str, Progress], _SQL["progress"], ids=wanted)


async def note_twins(sql: Sql, ids: Collection[str]) -> None:
    """Before a replayed copy is sent, so that the original cannot take a lost claim for no claim."""
    if ids:
        await sql.rows(_SQL["note_twins"], ids=uuids(ids))


async def purge_sealed(sql: Sql, limit: int) -> int:
    purged: int = await sql.value(_SQL["purge_sealed"], limit=limit)
    return purged


async def save_sinks(sql: Sql, sinks: Iterable[StatusSink], *, drop_others: bool = False) -> None:
    states = {sink.name: sink.states for sink in sinks}
    await sql.rows(_SQL["save_sinks"], sinks=states)
    if drop_others:
        await sql.rows(_SQL["drop_other_sinks"], sinks=states)


async def save_templates(sql: Sql, templates: Iterable[MessageTemplate]) -> None:
    await sql.rows(
        _SQL["save_templates"], templates={template.version: template.source for template in templates}
    )


async def load_templates(sql: Sql, versions: Iterable[str]) -> dict[str, TemplateSource]:
    return await sql.decode(dict[str, TemplateSource], _SQL["load_templates"], versions=list(versions))
