"""Streams an audit view, archived rows first, as CSV or JSON Lines."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Literal

import msgspec

from ...config.document import suggest
from ...schema.errors import InvalidField
from ...store.archive import Archive, Row
from ...store.database import Database, Transaction
from ...store.runtime import Runtime
from .views import ARCHIVED_IN, TIME_COLUMNS

Format = Literal["csv", "jsonl"]
_PAGE = 5000
# What a spreadsheet would run, at the start of a cell. With another separator, a cell starts after that too.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")
_MAY_HOLD_FORMULA = re.compile(r"[\0;\t\r\n][\s\"]*[=+\-@＝＋－＠]")


async def export(
    runtime: Runtime, view: str, since: datetime | None, until: datetime | None, form: Format
) -> AsyncIterator[bytes]:
    """The rows from `since` up to but not including `until`, as of one moment."""
    if view not in TIME_COLUMNS:
        raise InvalidField("view", f"should be one of {', '.join(TIME_COLUMNS)}{suggest(view, TIME_COLUMNS)}")
    archive = await Archive.open(runtime)
    async with runtime.database.snapshot() as snapshot:
        columns = await snapshot.columns(f"audit.{view}")
        if form == "csv":
            yield as_csv([columns])
        async for rows in _archived(snapshot, runtime.database, archive, view, since, until):
            yield _encoded([{name: row.get(name) for name in columns} for row in rows], form)
        # Both names come from TIME_COLUMNS.
        await snapshot.rows(
            f"DECLARE export NO SCROLL CURSOR FOR SELECT to_json(v)::text AS line FROM audit.{view} v"
            f" WHERE {TIME_COLUMNS[view]} >= %(since)s AND {TIME_COLUMNS[view]} < %(until)s",
            since=since or "-infinity",
            until=until or "infinity",
        )
        while page := await snapshot.rows(f"FETCH {_PAGE} FROM export"):
            lines = "".join(f"{line}\n" for (line,) in page).encode()
            yield lines if form == "jsonl" else _encoded(msgspec.json.Decoder(Row).decode_lines(lines), form)


async def _archived(
    sql: Transaction,
    database: Database,
    archive: Archive,
    view: str,
    since: datetime | None,
    until: datetime | None,
) -> AsyncIterator[list[Row]]:
    for part_id in (
        await archive.find(sql, ARCHIVED_IN[view], since=since, until=until) if view in ARCHIVED_IN else ()
    ):
        rows = (await archive.read(database, part_id)).views[
            view
        ]  # as it is now: an erasure replaces its file
        yield [row for row in rows if is_within(row[TIME_COLUMNS[view]], since, until)]


def is_within(moment: str, since: datetime | None, until: datetime | None) -> bool:
    at = datetime.fromisoformat(moment)
    return (not since or since <= at) and (not until or at < until)


def _encoded(rows: list[Row], form: Format) -> bytes:
    return (
        as_csv(row.values() for row in rows) if form == "csv" else msgspec.json.Encoder().encode_lines(rows)
    )


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(zip(*map(_as_text, zip(*rows, strict=True)), strict=True))
    return text.getvalue().encode()


def _as_text(column: Sequence[object]) -> Sequence[object]:
    """An apostrophe keeps a formula from being run. Most columns have none, and are not gone through."""
    if isinstance(column[0], dict):
        column = [msgspec.json.encode(cell).decode() for cell in column]
    if _MAY_HOLD_FORMULA.search("\0".join(["", *(cell for cell in column if type(cell) is str)])):
        return [_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in column]
    return column
