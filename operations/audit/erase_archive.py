"""Rewrites the parts of the archive that hold a person's data."""

from collections.abc import Callable

from ...store.archive import Archive, Kind, Part
from ...store.database import Database, Sql
from .erasure import Erasure
from .holds import holds_in_force


async def told_in_archive(sql: Sql, archive: Archive, erasure: Erasure) -> set[tuple[str, str]]:
    told = set()
    for part_id in await archive.find(sql, "notifications", erasure.keys()):
        rows = (await archive.read(sql, part_id)).stored["notifications"]
        told |= {(row["event_id"], row["recipient_id"]) for row in rows if erasure.covers(row)}
    return told


async def touched_in_archive(
    sql: Sql, archive: Archive, erasure: Erasure, online_events: set[str]
) -> list[tuple[str | None, str, str]]:
    """(recipient, from, to) of the archived events that would lose their data, and of the archived
    notifications that any such event gave to someone under a hold.
    """
    if not (holds := await holds_in_force(sql)):
        return []
    events, touched = set(online_events), []
    for part_id in await archive.find(sql, "events", erasure.recipients()):
        part = await archive.read(sql, part_id)
        events |= {row["id"] for row in part.stored["events"] if erasure.covers_event(row)}
        rows = (row for row in part.views["events"] if row["event_id"] in events)
        touched += [(row["recipient_id"], row["received_at"], row["received_at"]) for row in rows]
    held = [hold["recipient_id"] for hold in holds if hold["recipient_id"]]
    for part_id in await archive.find(sql, "notifications", held) if held and events else ():
        part = await archive.read(sql, part_id)
        rows = (row for row in part.views["notifications"] if row["event_id"] in events)
        touched += [(row["recipient_id"], row["created_at"], row["updated_at"]) for row in rows]
    return touched


async def erase_in_archive(database: Database, archive: Archive, erasure: Erasure) -> int:
    """Returns the rows that it changed. Safe to repeat."""

    def blank_notifications(part: Part) -> int:
        own = [row for row in part.stored["notifications"] if erasure.covers(row)]
        changed = {row["id"] for row in own if row["profile"] is not None}
        for row in own:
            row.update(address=None, profile=None, cancel_key=None, is_erased=True)
            (row["terms"] or {}).pop("cancel_key", None)
        for row in part.views["notifications"]:
            if row["notification_id"] in changed:
                row["address"] = None
        return len(changed)

    def blank_events(part: Part) -> int:
        own = [row for row in part.stored["events"] if erasure.covers_event(row)]
        for row in own:
            row.update(data=None, options=None)
        return len(own)

    async def rewrite(kind: Kind, subjects: list[str], blank: Callable[[Part], int]) -> int:
        total = 0
        for part_id in await archive.find(database, kind, subjects):
            async with database.transaction() as transaction:
                part = await archive.read(transaction, part_id, lock=True)
                if changed := blank(part):
                    await archive.replace(transaction, part_id, part)
            async with database.transaction() as transaction:
                await archive.drop_old_files(transaction, part_id)
            total += changed
        return total

    changed = await rewrite("notifications", erasure.keys(), blank_notifications)
    return changed + await rewrite("events", erasure.recipients(), blank_events)
