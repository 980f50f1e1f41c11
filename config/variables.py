"""What rules and templates can read: `data`, `event` and `recipient`."""

from datetime import UTC, datetime
from typing import Any

from ..schema.notification import Origin

_NO_PROFILE: dict[str, Any] = dict.fromkeys(("name", "email", "phone", "locale", "timezone")) | {
    "attributes": {}
}


def event_variables(event: Origin, data: dict[str, Any]) -> dict[str, Any]:
    return {
        "data": data,
        "event": {
            "id": event.source_id,
            "type": event.type,
            "source": event.source,
            "user_id": event.user_id,
            "correlation_id": event.correlation_id,
            "time": datetime.fromtimestamp(event.occurred_at, UTC),
        },
    }


def recipient_variables(profile: dict[str, Any]) -> dict[str, Any]:
    """An attribute reads as recipient.attributes.plan, or just recipient.plan."""
    return {"recipient": {**profile.get("attributes", {}), **_NO_PROFILE, **profile}}
