"""Imports from a file, all of its rows or none: the mechanism, and recipients and subscribers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from ..config.columns import ID_ALIASES, PROFILE_ALIASES, column_name, read_recipient, switches_of
from ..config.times import parse_time
from ..schema.errors import PostbellError, summary
from ..schema.recipient import Recipient
from ..store import topics
from ..store.database import Sql
from ..store.recipients import save_profiles
from ..store.runtime import Runtime
from .files import BadRows, Row, read_rows

T = TypeVar("T")
_BATCH, _BATCH_SIZE = 5000, 8_000_000  # rows, characters
_CLOCK_SKEW = 300


@dataclass
class Imported:
    skipped: BadRows
    rows: int = 0
    attributes: set[str] = field(default_factory=set)  # the columns that were kept as attributes
    ignored: set[str] = field(default_factory=set)


async def import_rows(
    runtime: Runtime,
    rows: Iterable[Row],
    result: Imported,
    read: Callable[[Row], T],
    save: Callable[[Sql, list[T]], Awaitable[None]],
    skip_bad: bool,
) -> Imported:
    """Save what `read` makes of each row, in one transaction. It raises ValueError for a bad one."""
    bad, remaining = result.skipped, iter(rows)

    def next_batch() -> list[T] | None:
        batch: list[T] = []
        size = seen = 0
        for row in remaining:
            try:
                if row.fault or not isinstance(row.fields, dict):
                    raise ValueError(row.fault or "should be a JSON object")
                batch.append(read(row))
                result.rows += 1
            except ValueError as error:
                bad.add(row.place, summary(error) if isinstance(error, ValidationError) else str(error))
            size, seen = size + row.size, seen + 1
            if seen == _BATCH or size > _BATCH_SIZE:
                break
        return batch if seen else None

    async with runtime.database.transaction() as transaction:
        batch = next_batch()
        while batch is not None:
            # After a bad row nothing more is saved, but the server must still hear from us.
            saving = asyncio.ensure_future(
                save(transaction, batch if skip_bad or not bad.count else batch[:1])
            )
            try:
                batch = await asyncio.to_thread(next_batch)  # while the server works on the last
            finally:
                await saving
        if bad.count and not skip_bad:
            raise PostbellError(f"{bad}\nNothing was imported. Mend these rows, or pass --skip-bad-rows.")
    return result


def named_fields(row: Row, aliases: Mapping[str, str]) -> dict[str, Any]:
    """The cells that are not empty, under their columns' own names."""
    named = ((column_name(heading), value) for heading, value in row.fields.items())
    return {aliases.get(name, name): value for name, value in named if value not in ("", None)}


def id_in(fields: dict[str, Any]) -> str:
    """Read as a profile's id is, so that every file names the same people. Raises ValidationError."""
    return Recipient.model_validate({"id": fields["id"]} if "id" in fields else {}).id


def past_time(fields: dict[str, Any], column: str, zone: ZoneInfo | None) -> float | None:
    if column not in fields:
        return None
    try:
        moment = parse_time(str(fields[column]), zone).timestamp()
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None
    if moment > time.time() + _CLOCK_SKEW:
        raise ValueError(f"{column}: is in the future, and would override later changes")
    return moment


def import_recipients(runtime: Runtime, path: Path, *, skip_bad: bool = False) -> Awaitable[Imported]:
    result, switches = Imported(BadRows(path)), switches_of(runtime.project)

    def read(row: Row) -> tuple[Recipient, dict[str, bool]]:
        profile = read_recipient(row.fields, switches, from_table=row.from_table)
        result.attributes.update(profile[0].attributes)
        return profile

    async def save(sql: Sql, profiles: list[tuple[Recipient, dict[str, bool]]]) -> None:
        await save_profiles(sql, profiles, f"profiles:{path.name}")

    return import_rows(runtime, read_rows(path, PROFILE_ALIASES, "id"), result, read, save, skip_bad)


def import_subscribers(
    runtime: Runtime, path: Path, topic: str, *, remove: bool = False, skip_bad: bool = False
) -> Awaitable[Imported]:
    def read(row: Row) -> str:
        return id_in(named_fields(row, ID_ALIASES))

    async def save(sql: Sql, ids: list[str]) -> None:
        await (topics.unsubscribe if remove else topics.subscribe)(sql, topic, ids)

    return import_rows(
        runtime, read_rows(path, ID_ALIASES, "id"), Imported(BadRows(path)), read, save, skip_bad
    )
