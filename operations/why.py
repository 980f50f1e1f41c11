"""Gathers all that the trail holds on an event, a notification, a correlation id or a recipient."""

from typing import Any, TypedDict
from uuid import UUID

from ..store.database import Sql, queries, uuids
from .preview import messages_as_sent

_SQL = queries("reports")
MAX_NOTIFICATIONS = 500


class Story(TypedDict):
    events: list[dict[str, Any]]  # oldest first, each with its notifications, each with its history
    consent: list[dict[str, Any]]
    truncated: bool


async def why(
    sql: Sql, wanted: str, limit: int = 20, *, recipients: bool = True, messages: bool = False
) -> Story:
    try:
        as_uuid = str(UUID(wanted))
    except ValueError:
        as_uuid = None
    keys = {"id": wanted, "uuid": as_uuid, "recipient": wanted if recipients else None}
    found = await sql.dicts(_SQL["find_events"], **keys, limit=limit + 1)
    events = {str(event["event_id"]): event | {"notifications": []} for event in reversed(found[:limit])}
    whole = [
        key
        for key, event in events.items()
        if key == as_uuid or wanted in (event["event_source_id"], event["correlation_id"])
    ]
    rows = await sql.dicts(
        _SQL["find_notifications"],
        **keys,
        events=uuids(events),
        whole_events=uuids(whole),
        limit=MAX_NOTIFICATIONS,
    )
    notifications: dict[str, dict[str, Any]] = {
        str(row["notification_id"]): row | {"history": []} for row in rows
    }
    for step in await sql.dicts(_SQL["history"], ids=uuids(notifications)):
        notifications[str(step.pop("notification_id"))]["history"].append(step)
    if messages:
        called = [
            key for key, one in notifications.items() if any(step["outcome"] for step in one["history"])
        ]
        for key, message in (await messages_as_sent(sql, called)).items():
            notifications[key]["message"] = message
    for notification in notifications.values():
        if event := events.get(str(notification["event_id"])):
            event["notifications"].append(notification)
    return Story(
        events=list(events.values()),
        consent=await sql.dicts(_SQL["consent"], **keys, limit=limit),
        truncated=len(found) > limit or len(rows) >= MAX_NOTIFICATIONS,
    )
