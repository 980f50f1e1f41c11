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


async def save_recipients(sql: Sql, recipients: Iterable[Recipient]) -> None:
    """Create each, or change the fields that it was given. Of two for one id, the later wins."""
    rows: dict[str, dict[str, Any]] = {}
    for recipient in recipients:
        earlier = rows.get(recipient.id, {})
        attributes = earlier.get("attributes", {}) | recipient.attributes
        rows[recipient.id] = earlier | recipient.model_dump(exclude_unset=True) | {"attributes": attributes}
    if rows:
        await sql.rows(_SQL["save"], recipients=[rows[key] for key in sorted(rows)])


async def save_choices(sql: Sql, choices: list[Choice]) -> None:
    if choices:
        await sql.rows(_SQL["choose"], choices=choices)
