"""Gives those who were missed another chance, under today's configuration. A dry run is the same code."""

import time

import msgspec

from ..config.settings import Source
from ..router.batch import decide_batch
from ..router.decode import Record
from ..router.router import Router
from ..schema.errors import InvalidField
from ..schema.ids import FIRST_ID
from ..schema.selection import Replayed, ReplayRequest
from ..schema.states import EventReason, Reason
from ..store import inbox
from ..store.database import queries, uuids
from ..store.keyring import Unsealable
from ..store.runtime import Runtime
from .replay_notifications import replay_notifications

_SQL = queries("replay")
_PAGE = 500
# Suppressions that mended data or settings can undo. Only the first is replayed without being named.
_MENDABLE = (Reason.UNKNOWN_RECIPIENT, Reason.NO_ADDRESS, Reason.COUNTRY_NOT_ALLOWED, Reason.RATE_LIMITED)
_NOT_FOR_EVENTS = ("provider", "template_version", "channel")


async def replay(runtime: Runtime, request: ReplayRequest) -> Replayed:
    reasons = list(EventReason if request.events else Reason)
    if request.reason and request.reason not in reasons:
        raise InvalidField("reason", f"should be one of {', '.join(reasons)}")
    if request.events and (wrong := [name for name in _NOT_FOR_EVENTS if getattr(request, name)]):
        raise InvalidField(wrong[0], "selects notifications, not events")
    result = Replayed()
    filters = request.model_dump() | {
        "suppressed_for": request.reason if request.reason in _MENDABLE else _MENDABLE[0],
        "limit": _PAGE,
    }
    query, after = _SQL["unrouted" if request.events else "missed"], FIRST_ID
    router = Router(runtime)
    while page := await runtime.database.rows(query, **filters, after=after):
        if request.events:
            await _replay_events(runtime, router, request, page, result)
        else:
            await replay_notifications(runtime, request, dict(page), result)
        after = page[-1][0]
    return result


async def _replay_events(
    runtime: Runtime, router: Router, request: ReplayRequest, page: list[tuple[str, ...]], result: Replayed
) -> None:
    project = runtime.project
    arrivals, reasons = {}, {}
    for event_id, sealed, reason in page:
        try:
            record = msgspec.msgpack.decode(runtime.keyring.open(sealed, event_id), type=Record)
        except Unsealable:
            result.skipped["the key that sealed it is gone"] += 1
            continue
        (arrival,) = await router.read(
            [record], project.sources.get(record.topic) or Source(topic=record.topic)
        )
        if not request.event_type or (arrival.event and arrival.event.type == request.event_type):
            arrivals[event_id], reasons[event_id] = arrival, reason
    routed_since = await inbox.routed(runtime.database, [arrival.identity for arrival in arrivals.values()])

    chosen = {}
    for routed in await decide_batch(
        runtime, project, runtime.database, arrivals, time.time(), dry_run=True, replay=True
    ):
        arrival = arrivals[routed.row.id]
        rules = {decision.notification.rule for decision in routed.decisions}
        if routed.notes and routed.occurrence:  # its rules fan out or cancel
            rules |= {rule.name for rule in project.rules_for(routed.occurrence.event.type)} - set(
                routed.unmet
            )
        if request.rule and request.rule not in rules:
            continue
        if not rules:
            result.skipped[f"it would be {routed.row.outcome} ({routed.row.reason})"] += 1
        elif arrival.identity in routed_since:
            result.skipped["a repeat of it has been routed"] += 1
        else:
            routed_since.add(arrival.identity)
            chosen[routed.row.id] = arrival
            result.replayed[", ".join(sorted(rules)), reasons[routed.row.id]] += 1
    if chosen and not request.dry_run:
        await router.route_arrivals(list(chosen.values()), replay=True)
        await runtime.database.rows(_SQL["mark_replayed"], ids=uuids(chosen))
