"""The log of what operators did. Its details are ids and filters, never an address or a payload."""

from typing import Any

from .database import Sql, queries

_SQL = queries("actions")


async def record(sql: Sql, actor: str, action: str, /, **detail: object) -> None:
    given = {name: value for name, value in detail.items() if value is not None}
    await sql.rows(_SQL["record"], actor=actor, action=action, detail=given)


async def latest(sql: Sql, before: int | None, limit: int) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["latest"], before=before, limit=limit)
