"""Which events have been seen: the inbox in PostgreSQL, with tokens in Redis in front of it."""

from collections.abc import Iterable
from typing import NamedTuple

from ..schema.ids import event_id
from .database import Sql, Transaction, queries, uuids
from .redis import Redis

_SQL = queries("inbox")
TOKEN_LIFETIME = 24 * 3600


class Seen(NamedTuple):
    fingerprint: str
    first_seen_ms: int


async def read_tokens(redis: Redis, identities: list[str]) -> list[str | None]:
    """The fingerprint of each event that is wholly done."""
    return [token or None for token in await redis.run("tokens", read=identities)]


async def write_tokens(redis: Redis, fingerprints: dict[str, str], longest: float) -> None:
    await redis.run("tokens", write=fingerprints, lifetime=str(max(1, int(min(TOKEN_LIFETIME, longest)))))


async def enter(transaction: Transaction, fingerprints: dict[str, str], now_ms: int) -> dict[str, Seen]:
    """Enter the identities, and return those that were there already."""
    entered = await transaction.decode(set[str], _SQL["enter"], fingerprints=fingerprints, first_seen=now_ms)
    others = fingerprints.keys() - entered
    return await look_up(transaction, others) if others else {}


async def routed(sql: Sql, identities: list[str]) -> set[str]:
    """Those of the identities whose event has been routed."""
    ids = {
        event_id(seen.first_seen_ms, identity): identity
        for identity, seen in (await look_up(sql, identities)).items()
    }
    return {ids[row[0]] for row in await sql.rows(_SQL["routed"], ids=uuids(ids))}


async def look_up(sql: Sql, identities: Iterable[str]) -> dict[str, Seen]:
    rows = await sql.rows(_SQL["seen"], identities=uuids(identities))
    return {identity: Seen(*seen) for identity, *seen in rows}


async def forget(sql: Sql, before: float, limit: int) -> int:
    forgotten: int = await sql.value(_SQL["forget"], before=int(before * 1000), limit=limit)
    return forgotten
