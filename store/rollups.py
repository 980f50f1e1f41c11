"""Counts by hour, which the database keeps as the trail changes."""

from typing import Any

from .database import Sql, queries

_SQL = queries("rollups")


async def fold(sql: Sql, limit: int) -> int:
    folded: int = await sql.value(_SQL["fold"], limit=limit)
    if folded:
        await sql.rows(_SQL["drop_emptied"])
    return folded


async def read(sql: Sql, report: str, since: float, **parameters: float) -> list[dict[str, Any]]:
    """One of the reports in sql/rollups.sql."""
    return await sql.dicts(_SQL[report], since=since, **parameters)
