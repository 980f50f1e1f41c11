"""Saves recipients and their choices."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from ..schema.recipient import Recipient
from .database import Sql, queries

_SQL = queries("recipients")


class Choice(Struct):
    """A change of preference, with its origin and, if it is not new, its original time."""

    recipient_id: str
    channel: str
    enabled: bool
    origin: str
    changed_at: float | None = None


async def save_recipients(sql: Sql, recipients: Iterable[Recipient], *, replace: bool = False) -> None:
    """Create each, or change the fields that it was given. Of two for one id, the later wins."""
    rows: dict[str, dict[str, Any]] = {}
    for recipient in recipients:
        earlier = rows.get(recipient.id, {})
        attributes = earlier.get("attributes", {}) | recipient.attributes
        rows[recipient.id] = earlier | recipient.model_dump(exclude_unset=True) | {"attributes": attributes}
    if rows:
        await sql.rows(_SQL["save"], recipients=[rows[key] for key in sorted(rows)], merge=not replace)


async def load_recipient(sql: Sql, recipient_id: str) -> dict[str, Any] | None:
    return next(iter(await sql.dicts(_SQL["load"], id=recipient_id)), None)


async def save_choices(sql: Sql, choices: list[Choice]) -> None:
    if choices:
        await sql.rows(_SQL["choose"], choices=choices)
