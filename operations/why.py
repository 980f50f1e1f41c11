"""What the trail holds on an event, a notification, a correlation id, a recipient or an address."""

from itertools import groupby
from typing import Any, TypedDict
from uuid import UUID

from ..config.units import DAY
from ..schema.ids import span_of, time_of
from ..schema.recipient import as_address
from ..store.database import Sql, queries, uuids
from ..store.recipients import recipients_with
from .preview import messages_as_sent

_SQL = queries("reports")
MAX_NOTIFICATIONS = 500


class Story(TypedDict):
    events: list[dict[str, Any]]  # oldest first, each with its notifications, each with its history
    recipient_id: str | None  # whom it was taken to be about, if anyone
    consent: list[dict[str, Any]]
    truncated: bool


async def why(
    sql: Sql, wanted: str, limit: int = 20, *, recipients: bool = True, messages: bool = False
) -> Story:
    try:
        as_uuid = str(UUID(wanted))
    except ValueError:
        as_uuid = None
    address = as_address(wanted) if recipients else None
    owners = await recipients_with(sql, address) if address else []
    keys = {
        "id": wanted,
        "uuid": as_uuid,
        "recipient": owners[0] if len(owners) == 1 else wanted if recipients else None,
    }
    addressed = dict(await sql.rows(_SQL["find_by_id"], **keys, limit=limit + 1)) if as_uuid else {}
    if recipients and not addressed:
        addressed = dict(
            await sql.rows(_SQL["find_addressed"], **keys, address=address, limit=MAX_NOTIFICATIONS)
        )
    named = [row[0] for row in await sql.rows(_SQL["find_events"], **keys, limit=limit + 1)]
    candidates = sorted({*named, *addressed.values()}, reverse=True)[: limit + 1]
    found = await sql.dicts(_SQL["events"], ids=uuids(filter(None, (as_uuid, *candidates))), limit=limit + 1)
    events = {str(event["event_id"]): event | {"notifications": []} for event in reversed(found[:limit])}
    # Asked about an event, all of its notifications; about a recipient or a notification, only theirs.
    ids = [key for key, event_id in addressed.items() if event_id in events]
    if whole := [key for key in events if key == as_uuid or key in named]:
        of_events = await sql.rows(
            _SQL["of_events"], events=uuids(whole), **span_of(whole), limit=MAX_NOTIFICATIONS
        )
        ids += [row[0] for row in of_events]
    rows = await sql.dicts(_SQL["notifications"], ids=uuids(ids), events=uuids(events))
    notifications: dict[str, dict[str, Any]] = {
        str(row["notification_id"]): row | {"history": []} for row in rows
    }
    devices: dict[str, str] = {}
    pushes = sorted(row[0] for row in await sql.rows(_SQL["pushes"], ids=uuids(notifications)))
    for _, group in groupby(
        pushes, key=lambda key: time_of(key) // DAY
    ):  # or the days between are planned too
        of_day = list(group)
        devices.update(await sql.rows(_SQL["copies"], ids=uuids(of_day), **span_of(of_day)))
    for step in await sql.dicts(_SQL["history"], ids=uuids([*notifications, *devices]), devices=devices):
        notifications[str(step.pop("notification_id"))]["history"].append(step)
    if messages:
        called = [
            key for key, one in notifications.items() if any(step["outcome"] for step in one["history"])
        ]
        intact = [row[0] for row in await sql.rows(_SQL["not_erased"], ids=uuids(called))]
        for key, message in (await messages_as_sent(sql, intact)).items():
            notifications[key]["message"] = message
    for notification in notifications.values():
        if event := events.get(str(notification["event_id"])):
            event["notifications"].append(notification)
    return Story(
        events=list(events.values()),
        recipient_id=keys["recipient"],
        consent=await sql.dicts(_SQL["consent"], **keys, limit=limit),
        truncated=len(found) > limit or len(rows) >= MAX_NOTIFICATIONS,
    )


async def latest_missed(
    sql: Sql, since: float, limit: int
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The dead and expired notifications, and the rejected events, the latest first."""
    dead = dict(await sql.rows(_SQL["dead_letters"], since=since, limit=limit))
    notifications = await sql.dicts(_SQL["notifications"], ids=uuids(dead), events=uuids(dead.values()))
    notifications.sort(key=lambda one: one["notification_id"], reverse=True)
    return notifications, await sql.dicts(_SQL["rejected"], since=since, limit=limit)
