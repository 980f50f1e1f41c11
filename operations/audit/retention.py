"""Moves the old trail into the archive. A row is deleted by the transaction that archived it."""

import time
from datetime import UTC, date, datetime, timedelta

import msgspec

from ...config.units import DAY, HOUR
from ...schema.ids import first_id_at
from ...store import timers
from ...store.archive import FORMAT, Archive, Kind, Part, Row
from ...store.database import Sql, queries, uuids
from ...store.runtime import Runtime
from ...store.timers import NewTimer, Timer
from ...telemetry.logs import log
from .views import TIME_COLUMNS

SQL = queries("retention")
ARCHIVE = "archive"  # the kind of timer
_PART = 1000


class _Cursor(msgspec.Struct):
    day: date = date.min
    kind: Kind = "notifications"  # these first: an event stays while a notification of it does
    after: str | None = None


def _cutoff(runtime: Runtime) -> date:
    """The first day that stays."""
    return datetime.fromtimestamp(time.time() - runtime.project.settings.retention.trail, UTC).date()


async def plan_pass(sql: Sql, delay: float = 0, cursor: _Cursor | None = None) -> None:
    text = msgspec.json.encode(cursor or _Cursor()).decode()
    await timers.set_timers(sql, [NewTimer(ARCHIVE, "trail", ARCHIVE, delay, text)])


async def overdue_by(runtime: Runtime) -> float:
    """How long ago the oldest day that no pass has got through was due."""
    cutoff = _cutoff(runtime)
    covered = await runtime.database.value(SQL["covered_until"]) or date.min
    due = [day for (day,) in await runtime.database.rows(SQL["days_before"], day=cutoff) if day >= covered]
    return (cutoff - due[0]).days * DAY if due else 0


async def archive_next(runtime: Runtime, due: list[Timer]) -> None:
    """One part, or the end of one day."""
    database, cutoff = runtime.database, _cutoff(runtime)
    cursor = msgspec.json.decode(due[0].cursor or "{}", type=_Cursor)
    days = [day for (day,) in await database.rows(SQL["days_before"], day=cutoff) if day >= cursor.day]
    if not days:
        await database.rows(SQL["note_pass"], day=cutoff)
        await plan_pass(database, 6 * HOUR)
        return
    if days[0] != cursor.day:
        cursor = _Cursor(days[0])
    archive = await Archive.open(runtime)
    async with database.transaction() as transaction:
        cursor.after = await _archive_part(transaction, archive, cursor)
    if not cursor.after and cursor.kind == "notifications":
        cursor.kind = "events"
    elif not cursor.after:
        log.info(
            "day_archived", day=cursor.day, wholly=await database.value(SQL["drop_if_empty"], day=cursor.day)
        )
        cursor = _Cursor(cursor.day + timedelta(1))
    await plan_pass(database, cursor=cursor)


async def _archive_part(sql: Sql, archive: Archive, cursor: _Cursor) -> str | None:
    """Returns its last id, or None if nothing more of that kind is due."""
    start = datetime.combine(cursor.day, datetime.min.time(), UTC).timestamp()
    bounds = {"first": first_id_at(start), "end": first_id_at(start + DAY)}
    await sql.rows(SQL["take_turn"])
    pending = await sql.value(SQL["pending_events"], **bounds)
    after = cursor.after or bounds["first"]
    if not (
        due := await sql.rows(SQL[f"due_{cursor.kind}"], **bounds, pending=pending, after=after, limit=_PART)
    ):
        return None
    own = [row[0] for row in due]
    ids = uuids([*own, *(row[0] for row in await sql.rows(SQL["copies"], **bounds, ids=uuids(own)))])
    views, stored = await sql.decode(
        tuple[dict[str, list[Row]], dict[str, list[Row]]], SQL[cursor.kind], ids=ids
    )
    times = [datetime.fromisoformat(row[TIME_COLUMNS[view]]) for view, rows in views.items() for row in rows]
    await archive.add(
        sql, Part(FORMAT, cursor.kind, cursor.day, own[0], views, stored), min(times), max(times)
    )
    await sql.rows(SQL[f"delete_{cursor.kind}"], ids=ids)
    return str(own[-1])
