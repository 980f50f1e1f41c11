"""Addresses that must not be written to. The list holds keyed hashes, so it outlives an erased recipient."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from ..config.project import Project
from ..schema.notification import Notification, Verdict
from ..schema.receipt import Effect
from ..schema.states import Reason, State
from .address_key import AddressKey
from .database import Sql, queries

_SQL = queries("suppressions")
Kind = Literal["dead", "spam", "stop", "unsubscribe"]
KIND_OF_EFFECT: dict[Effect, tuple[Kind, bool]] = {
    Effect.DEAD: ("dead", True),
    Effect.SPAM: ("spam", True),
    Effect.STOP: ("stop", True),
    Effect.START: ("stop", False),
    Effect.UNSUBSCRIBE: ("unsubscribe", True),
    Effect.RESUBSCRIBE: ("unsubscribe", False),
}
_REASONS = {
    "dead": Reason.ADDRESS_DEAD,
    "spam": Reason.SPAM_REPORTED,
    "stop": Reason.REPLIED_STOP,
    "unsubscribe": Reason.UNSUBSCRIBED,
}


class Change(Struct):
    address_hash: str
    kind: Kind
    active: bool
    changed_at: float
    origin: str
    notification_id: str | None = None


async def add(sql: Sql, changes: list[Change]) -> None:
    if changes:
        await sql.rows(_SQL["add"], changes=changes)


async def in_force(sql: Sql, hashes: Iterable[str]) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["in_force"], hashes=list(hashes))


async def verdicts(
    sql: Sql, key: AddressKey, project: Project, notifications: Iterable[Notification]
) -> dict[str, Verdict]:
    """By id, for those of the notifications that the list stops."""
    hashed = [(one, key.hash(one.address)) for one in notifications if one.address and not one.terms.device]
    listed: dict[str, list[dict[str, Any]]] = {}
    for row in await in_force(sql, {digest for _, digest in hashed}) if hashed else ():
        listed.setdefault(row["address_hash"], []).append(row)
    return {
        notification.id: Verdict(
            State.SUPPRESSED,
            _REASONS[row["kind"]],
            f"since {row['changed_at']:%Y-%m-%d}, from {row['origin']}",
        )
        for notification, digest in hashed
        for row in listed.get(digest, ())
        if _stops(row["kind"], notification, project)
    }


def _stops(kind: Kind, notification: Notification, project: Project) -> bool:
    """Nothing reaches a dead address, or a number that said STOP. The other kinds spare what must arrive."""
    tier = project.settings.priorities.get(notification.priority)
    if kind in ("dead", "stop") or not tier:
        return True
    return not notification.terms.mandatory and (
        tier.unsubscribe if kind == "unsubscribe" else not tier.urgent
    )
