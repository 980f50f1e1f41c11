"""The in-app inbox: for each recipient a feed, numbered without a gap."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Raw, Struct
from psycopg.errors import UniqueViolation

from ..schema.ids import digest
from ..schema.notification import Move, Verdict
from ..schema.states import State
from . import trail
from .database import Database, Sql, queries, uuids
from .transitions import transition

_SQL = queries("feeds")
CHANNEL = "postbell_feeds"
Mark = Literal["ack", "seen", "read", "unread", "archive", "unarchive"]
LAST_SEQ = 2**63 - 1
_TAG = 12  # hex digits of a hash that stand for a recipient in a signal
_TAGS_IN_A_SIGNAL = 600  # PostgreSQL allows 8,000 bytes


class NewItem(Struct):
    recipient_id: str
    id: str
    content: dict[str, object]


class Range(Struct):
    recipient_id: str
    first: int
    last: int


class News(Struct):
    last_seq: int
    unread: int
    items: list[tuple[int, Raw]]


def tag_of(recipient_id: str) -> str:
    return digest(recipient_id)[:_TAG]


def tags_in(signal: str) -> Iterator[str]:
    return (signal[start : start + _TAG] for start in range(0, len(signal), _TAG))


def _signals(recipients: Iterable[str]) -> list[str]:
    tags = list(map(tag_of, set(recipients)))
    return [
        "".join(tags[start : start + _TAGS_IN_A_SIGNAL]) for start in range(0, len(tags), _TAGS_IN_A_SIGNAL)
    ]


async def append(database: Database, items: list[NewItem]) -> None:
    """An item that is there already is left out, so a retry adds nothing."""
    unique = list({item.id: item for item in items}.values())
    try:
        await database.rows(
            _SQL["append"], items=unique, signals=_signals(item.recipient_id for item in items)
        )
    except UniqueViolation:  # another worker has just added one of them
        await append(database, items)


async def news(sql: Sql, cursors: list[tuple[str, int | None]], limit: int) -> list[News]:
    return await sql.decode(list[News], _SQL["news"], cursors=cursors, limit=limit)


async def page(sql: Sql, recipient_id: str, before: int, limit: int, *, archived: bool) -> Raw:
    return Raw(
        await sql.value(_SQL["page"], recipient=recipient_id, before=before, limit=limit, archived=archived)
    )


async def mark(database: Database, how: Mark, ranges: list[Range]) -> None:
    """Mark items, and tell the trail and the recipients' other devices."""
    async with database.transaction() as transaction:
        changed = await transaction.rows(
            _SQL["mark"], mark=how, ranges=sorted(ranges, key=lambda one: (one.recipient_id, one.first))
        )
        arrived = await trail.load_bare(transaction, [key for key, is_first_sign in changed if is_first_sign])
        await transition(transaction, [Move(one.notification, Verdict(State.DELIVERED)) for one in arrived])
        if changed and how == "read":
            await transaction.rows(_SQL["note_read"], ids=uuids(key for key, _ in changed))
        if changed and how not in ("ack", "seen"):
            await transaction.rows(_SQL["signal"], signals=_signals(one.recipient_id for one in ranges))


async def trim(sql: Sql, before: float, limit: int) -> int:
    trimmed: int = await sql.value(_SQL["trim"], before=before, limit=limit)
    return trimmed
