"""Which events have been seen: the inbox in PostgreSQL, with tokens in Redis in front of it."""

from collections.abc import Iterable
from typing import NamedTuple

from ..schema.ids import event_id
from .database import Sql, Transaction, queries, uuids
from .redis import Redis, packed_field

_SQL = queries("inbox")
TOKEN_LIFETIME = 24 * 3600


class Seen(NamedTuple):
    fingerprint: str
    first_seen_ms: int


def token_of(identity: str, fingerprint: str) -> str:
    return packed_field(identity + fingerprint)


async def have_tokens(redis: Redis, kept_for: float, tokens: list[str]) -> list[bool]:
    """Whether each event is wholly done. `kept_for` is the inbox's retention, which no token may outlast."""
    found: list[bool] = await redis.run("tokens", lifetime=_lifetime(kept_for), read=tokens)
    return found


async def write_tokens(redis: Redis, kept_for: float, tokens: list[str]) -> None:
    await redis.run("tokens", lifetime=_lifetime(kept_for), write=dict.fromkeys(tokens, ""))


def _lifetime(kept_for: float) -> float:
    return min(TOKEN_LIFETIME, kept_for / 1.5)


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
