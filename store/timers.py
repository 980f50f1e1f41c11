"""The one table of things to do later. Nothing waits in a process's memory."""

from typing import NamedTuple

from msgspec import Struct

from .database import Sql, queries

_SQL = queries("timers")
SEND = "send"  # its key is a notification's id; transitions set these


class Timer(NamedTuple):
    kind: str
    key: str
    attempt: int
    tier: str
    leased_until: str
    cursor: str | None


class NewTimer(Struct):
    kind: str
    key: str
    tier: str
    delay: float = 0
    cursor: str | None = None


async def next_due(sql: Sql) -> dict[str, float]:
    """By tier, the seconds until its first timer: negative when that is late."""
    return dict(await sql.rows(_SQL["next_due"]))


async def late_by(sql: Sql) -> float:
    return max([0.0, *(-wait for wait in (await next_due(sql)).values())])


async def lease(sql: Sql, tier: str, limit: int, seconds: float) -> list[Timer]:
    return [Timer(*row) for row in await sql.rows(_SQL["lease"], tier=tier, limit=limit, lease=seconds)]


async def take(sql: Sql, timers: list[Timer]) -> list[str]:
    """Delete timers of one kind from one lease, and return the keys of those that were still ours."""
    keys = [timer.key for timer in timers]
    rows = await sql.rows(_SQL["take"], kind=timers[0].kind, keys=keys, leased_until=timers[0].leased_until)
    return [row[0] for row in rows]


async def set_timers(sql: Sql, timers: list[NewTimer]) -> None:
    if timers:
        await sql.rows(_SQL["set"], timers=timers)


async def wake_unpaused(sql: Sql, limit: int) -> int:
    woken: int = await sql.value(_SQL["wake_unpaused"], limit=limit)
    return woken


async def adopt_orphans(sql: Sql, age: float, backlogged: list[str], external: list[str], limit: int) -> int:
    """`backlogged` are the routing keys whose queues still hold messages."""
    adopted: int = await sql.value(
        _SQL["adopt_orphans"], age=age, backlogged=backlogged, external=external, limit=limit
    )
    return adopted
