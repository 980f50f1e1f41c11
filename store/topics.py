"""Subscriptions to topics, and the cursor of an audience that is expanded page by page."""

from collections.abc import Iterable

import msgspec

from .database import Sql, queries
from .timers import NewTimer

_SQL = queries("topics")
PAGE = "page"  # the kind of timer; its key is EVENT_ID:RULE


class Cursor(msgspec.Struct, omit_defaults=True):
    started_at: float  # later subscribers are not in the audience
    record_time: float | None = None
    replayed_at: float | None = None
    after: str = ""

    def as_timer(self, event_id: str, rule: str, tier: str) -> NewTimer:
        return NewTimer(PAGE, f"{event_id}:{rule}", tier, cursor=msgspec.json.encode(self).decode())


async def subscribe(sql: Sql, topic: str, ids: Iterable[str]) -> None:
    await sql.rows(_SQL["subscribe"], topic=topic, ids=list(ids))


async def unsubscribe(sql: Sql, topic: str, ids: Iterable[str]) -> None:
    await sql.rows(_SQL["unsubscribe"], topic=topic, ids=list(ids))


async def subscribers(sql: Sql, pages: list[tuple[str, str, float]], limit: int) -> list[list[str]]:
    """For each (topic, after, as of) the next page of ids."""
    return [row[0] for row in await sql.rows(_SQL["pages"], pages=pages, limit=limit)] if pages else []
