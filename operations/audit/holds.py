"""Legal holds. What one covers is neither archived nor erased."""

from datetime import datetime
from typing import Any

from ...schema.errors import InvalidField
from ...store.database import Database, Sql, queries
from .retention import SQL as RETENTION

_SQL = queries("holds")


async def place_hold(
    database: Database,
    recipient_id: str | None,
    since: datetime | None,
    until: datetime | None,
    note: str,
    actor: str,
) -> int:
    if not (recipient_id or since or until):
        raise InvalidField("hold", "needs a recipient, a period, or both")
    if since and until and since > until:
        raise InvalidField("--from", "is after --to")
    async with database.transaction() as transaction:
        await transaction.rows(RETENTION["take_turn"])
        hold_id: int = await transaction.value(
            _SQL["add_hold"], recipient_id=recipient_id, since=since, until=until, note=note, actor=actor
        )
    return hold_id


async def release_hold(sql: Sql, hold_id: int, actor: str) -> None:
    if not await sql.rows(_SQL["release_hold"], id=hold_id, actor=actor):
        raise InvalidField("hold", f"there is no hold {hold_id} in force")


async def holds_in_force(sql: Sql) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["holds"])
