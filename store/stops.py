"""Stops: a pause or a cancel is a row, which may be there before the event that it covers."""

from typing import Any, Literal

from msgspec import Struct

from ..schema.ids import FIRST_ID
from ..schema.notification import Notification, Verdict
from ..schema.states import Reason, State
from .database import Sql, queries

_SQL = queries("stops")
CANCEL = "cancel"  # the kind of timer; its key is a stop's id


class Stop(Struct, frozen=True):
    """It covers what matches all of its filters."""

    effect: Literal["pause", "cancel"]
    scope: Literal["all", "event", "key", "recipient"] = "all"
    key: str = ""  # the event's id, the cancel key or the recipient's id
    rule: str | None = None
    source: str | None = None  # an event's source, or its topic
    channel: str | None = None
    event_type: str | None = None
    since: float | None = None  # these two bound the event's time
    until: float | None = None
    note: str | None = None
    id: int = 0

    def covers(self, notification: Notification) -> bool:
        event = notification.event
        keys = {
            "all": "",
            "event": event.source_id or event.id,
            "key": notification.terms.cancel_key,
            "recipient": notification.recipient_id,
        }
        return (
            self.key == keys[self.scope]
            and self.event_type in (None, event.type)
            and self.rule in (None, notification.rule)
            and self.channel in (None, notification.channel)
            and self.source in (None, event.source, event.topic)
            and (self.since is None or event.occurred_at >= self.since)
            and (self.until is None or event.occurred_at <= self.until)
        )

    def verdict(self, notification: Notification) -> Verdict:
        if self.effect == "cancel":
            return Verdict(
                State.CANCELLED, Reason.CANCELLED, f"by stop {self.id}" if self.id else f"by {self.note}"
            )
        return Verdict(State.SCHEDULED, Reason.PAUSED, f"by stop {self.id}", notification.expires_at, self.id)


async def add(sql: Sql, stops: list[Stop], actor: str) -> list[int]:
    return [row[0] for row in await sql.rows(_SQL["add"], stops=stops, actor=actor)] if stops else []


async def load(sql: Sql, ids: list[int]) -> list[Stop]:
    return await sql.decode(list[Stop], _SQL["load"], ids=ids)


async def show(sql: Sql, stop_id: int) -> dict[str, Any]:
    return (await sql.dicts(_SQL["show"], id=stop_id))[0]


async def in_force(sql: Sql) -> list[dict[str, Any]]:
    """The operators' stops, as audit.stops shows them."""
    return await sql.dicts(_SQL["in_force"])


async def lift(sql: Sql, ids: list[int], actor: str) -> list[int]:
    """End pauses. A cancel cannot be taken back."""
    return [row[0] for row in await sql.rows(_SQL["lift"], ids=ids, actor=actor)]


async def retire(sql: Sql, before: float, limit: int) -> int:
    retired: int = await sql.value(_SQL["retire"], before=before, limit=limit)
    return retired


async def waiting(sql: Sql, cursors: dict[int, str | None], limit: int) -> dict[int, list[str]]:
    """By stop, the ids that follow its cursor."""
    pages = [{"id": stop_id, "after": after or FIRST_ID} for stop_id, after in cursors.items()]
    return dict(await sql.rows(_SQL["waiting"], pages=pages, limit=limit))


async def rule_is_in_use(sql: Sql, rule: str) -> bool:
    return bool(await sql.value(_SQL["rule_is_in_use"], rule=rule))
