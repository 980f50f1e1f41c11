"""The audit views that can be exported."""

from ...store.archive import Kind

# The column by which each is selected.
TIME_COLUMNS = {
    "notifications": "created_at",
    "pushes": "created_at",
    "attempts": "called_at",
    "changes": "changed_at",
    "receipts": "received_at",
    "events": "received_at",
    "consent": "changed_at",
    "suppressions": "changed_at",
    "stops": "created_at",
    "actions": "acted_at",
    "hourly_notifications": "hour",
    "hourly_events": "hour",
    "hourly_spend": "hour",
}

# Those whose old rows move to the archive, and the kind of part that holds them.
ARCHIVED_IN: dict[str, Kind] = {
    "notifications": "notifications",
    "pushes": "notifications",
    "attempts": "notifications",
    "changes": "notifications",
    "receipts": "notifications",
    "events": "events",
}
