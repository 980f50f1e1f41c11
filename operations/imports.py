"""Imports recipients from a file, all of them or none."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from ..config.columns import ID_ALIASES, PROFILE_ALIASES, column_name, read_recipient, switches_of
from ..schema.errors import PostbellError, summary
from ..schema.recipient import Recipient
from ..store import topics
from ..store.database import Sql
from ..store.recipients import Choice, save_choices, save_recipients
from ..store.runtime import Runtime
from .files import BadRows, Row, read_rows

_BATCH = 5000


@dataclass
class Imported:
    skipped: BadRows
    rows: int = 0
    attributes: set[str] = field(default_factory=set)  # the columns that were kept as attributes
    ignored: set[str] = field(default_factory=set)


@dataclass
class Changes:
    recipients: list[Recipient] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    subscribers: list[str] = field(default_factory=list)


async def _save(sql: Sql, changes: Changes) -> None:
    await save_recipients(sql, changes.recipients)
    await save_choices(sql, changes.choices)


async def import_rows(
    runtime: Runtime,
    rows: Iterable[Row],
    result: Imported,
    read: Callable[[Row, Changes], None],
    skip_bad: bool,
    save: Callable[[Sql, Changes], Awaitable[None]] = _save,
) -> Imported:
    """Save what `read` makes of each row, in one transaction. It raises ValueError for a bad one."""
    bad, changes = result.skipped, Changes()
    async with runtime.database.transaction() as transaction:

        async def flush() -> None:
            if skip_bad or not bad.count:
                await save(transaction, changes)
            changes.recipients, changes.choices, changes.subscribers = [], [], []

        for row in rows:
            try:
                if row.fault or not isinstance(row.fields, dict):
                    raise ValueError(row.fault or "should be a JSON object")
                read(row, changes)
            except ValueError as error:
                bad.add(row.place, summary(error) if isinstance(error, ValidationError) else str(error))
                continue
            result.rows += 1
            if result.rows % _BATCH == 0:
                await flush()
        if bad.count and not skip_bad:
            raise PostbellError(f"{bad}\nNothing was imported. Mend these rows, or pass --skip-bad-rows.")
        await flush()
    return result


def import_recipients(runtime: Runtime, path: Path, *, skip_bad: bool = False) -> Awaitable[Imported]:
    result = Imported(BadRows(path))
    switches = switches_of(runtime.project)
    origin = f"profiles:{path.name}"

    def read(row: Row, changes: Changes) -> None:
        recipient, enabled = read_recipient(row.fields, switches, from_table=row.from_table)
        changes.recipients.append(recipient)
        changes.choices += [
            Choice(recipient.id, "enabled", on, channel, origin=origin, snapshot=True)
            for channel, on in enabled.items()
        ]
        result.attributes.update(recipient.attributes)

    return import_rows(runtime, read_rows(path, PROFILE_ALIASES, "id"), result, read, skip_bad)


def import_subscribers(
    runtime: Runtime, path: Path, topic: str, *, remove: bool = False, skip_bad: bool = False
) -> Awaitable[Imported]:
    def read(row: Row, changes: Changes) -> None:
        named = {
            ID_ALIASES.get(name := column_name(heading), name): value for heading, value in row.fields.items()
        }
        changes.subscribers.append(Recipient(id=named.get("id")).id)

    async def save(sql: Sql, changes: Changes) -> None:
        await (topics.unsubscribe if remove else topics.subscribe)(sql, topic, changes.subscribers)

    return import_rows(
        runtime, read_rows(path, ID_ALIASES, "id"), Imported(BadRows(path)), read, skip_bad, save
    )
