"""Saves recipients and their choices."""

from collections.abc import Iterable
from typing import Any

from ..schema.preferences import Preference
from ..schema.recipient import Recipient
from .database import Sql, queries

_SQL = queries("recipients")


class Choice(Preference, kw_only=True):
    """A change of preference. It has a time of its own only if it was made earlier."""

    origin: str
    snapshot: bool = False  # a copy of another system's state, not something that the recipient has just said


async def save_recipients(sql: Sql, recipients: Iterable[Recipient], *, replace: bool = False) -> None:
    """Create each, or change the fields that it was given. Of two for one id, the later wins."""
    rows: dict[str, dict[str, Any]] = {}
    for recipient in recipients:
        earlier = rows.get(recipient.id, {})
        attributes = earlier.get("attributes", {}) | recipient.attributes
        rows[recipient.id] = earlier | recipient.model_dump(exclude_unset=True) | {"attributes": attributes}
    if rows:
        await sql.rows(_SQL["save"], recipients=[rows[key] for key in sorted(rows)], merge=not replace)


async def save_profiles(sql: Sql, profiles: list[tuple[Recipient, dict[str, bool]]], origin: str) -> None:
    """Recipients with their channel switches, as another system has them."""
    await save_recipients(sql, (recipient for recipient, _ in profiles))
    switches = {(one.id, channel): on for one, enabled in profiles for channel, on in enabled.items()}
    await save_choices(
        sql,
        [Choice(key[0], "enabled", on, key[1], origin=origin, snapshot=True) for key, on in switches.items()],
    )


async def load_recipient(sql: Sql, recipient_id: str) -> dict[str, Any] | None:
    return next(iter(await sql.dicts(_SQL["load"], id=recipient_id)), None)


async def recipients_with(sql: Sql, address: str) -> list[str]:
    return [row[0] for row in await sql.rows(_SQL["with_address"], address=address)]


async def load_preferences(sql: Sql, recipient_id: str, *, lock: bool = False) -> list[Preference]:
    if lock:
        await sql.rows(_SQL["lock_preferences"], id=recipient_id)
    return await sql.decode(list[Preference], _SQL["load_preferences"], id=recipient_id)


async def save_choices(sql: Sql, choices: list[Choice]) -> None:
    if choices:
        await sql.rows(_SQL["choose"], choices=choices)
