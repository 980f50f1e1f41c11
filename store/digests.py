"""Open digests: a timer for each, and the notifications that wait for it."""

from collections.abc import Iterable

from ..schema.notification import Move
from .database import Sql, queries

_SQL = queries("digests")
DIGEST = "digest"  # the kind of timer


async def join(sql: Sql, moves: Iterable[Move]) -> None:
    """Enter those that await a digest. It belongs in the transaction that gave them that state."""
    members = [
        {
            "key": key,
            "id": move.notification.id,
            "tier": move.notification.priority,
            "due_at": move.verdict.due_at,
        }
        for move in moves
        if (key := move.verdict.digest_key)
    ]
    if members:
        await sql.rows(_SQL["join"], members=members)


async def take_members(sql: Sql, keys: list[str], limit: int) -> dict[str, list[str]]:
    """For each digest the ids of up to `limit` members, in the order in which they joined."""
    members: dict[str, list[str]] = {}
    for key, notification_id in await sql.rows(_SQL["take_members"], keys=keys, limit=limit):
        members.setdefault(key, []).append(notification_id)
    return members
