"""Imports recipients from a file, all of them or none."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..config.project import Project
from ..schema.errors import PostbellError, summary
from ..schema.recipient import Recipient
from ..store.recipients import Choice, save_choices, save_recipients
from ..store.runtime import Runtime
from .files import BadRows, Row, column_name, read_rows

_BATCH = 5000
_SWITCH = TypeAdapter(bool)
_BUILT_IN_CHANNELS = ("email", "sms", "push", "in_app")
_FIELDS = frozenset(Recipient.model_fields)
_TRUTH = {"true": True, "false": False}  # as text, "false" would be true in a condition
_OPT_OUT_WORDS = re.compile(r"opt(ed)?_?(out|in)(_|$)|unsubscribed?$|do_not_(contact|e_?mail|text)")
ID_ALIASES = dict.fromkeys(("user_id", "userid", "recipient_id", "recipient"), "id")
_ALIASES = ID_ALIASES | {
    alias: column
    for column, aliases in {
        "name": "full_name",
        "email": "e_mail email_address e_mail_address mail",
        "phone": "phone_number mobile mobile_number telephone",
        "locale": "language",
        "timezone": "time_zone tz",
    }.items()
    for alias in aliases.split()
}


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


async def import_rows(
    runtime: Runtime,
    rows: Iterable[Row],
    result: Imported,
    read: Callable[[Row, Changes], None],
    skip_bad: bool,
) -> Imported:
    """Save what `read` makes of each row, in one transaction. It raises ValueError for a bad one."""
    bad, changes = result.skipped, Changes()
    async with runtime.database.transaction() as transaction:

        async def flush() -> None:
            if skip_bad or not bad.count:
                await save_recipients(transaction, changes.recipients)
                await save_choices(transaction, changes.choices)
            changes.recipients, changes.choices = [], []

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


def known_channels(project: Project) -> dict[str, str]:
    """By the name that a column would give it. A switch may come before its channel is set up."""
    return {column_name(name): name for name in (*_BUILT_IN_CHANNELS, *project.settings.channels)}


def switch(column: str, value: object) -> bool:
    try:
        return _SWITCH.validate_python(value)
    except ValidationError:
        raise ValueError(f"{column}: should be true or false") from None


def import_recipients(runtime: Runtime, path: Path, *, skip_bad: bool = False) -> Awaitable[Imported]:
    result = Imported(BadRows(path))
    switches = {f"{column}_enabled": channel for column, channel in known_channels(runtime.project).items()}
    origin = f"import:{path.name}"

    def read(row: Row, changes: Changes) -> None:
        recipient, enabled = read_recipient(row.fields, switches, from_table=row.from_table)
        changes.recipients.append(recipient)
        changes.choices += [Choice(recipient.id, channel, on, origin) for channel, on in enabled.items()]
        result.attributes.update(recipient.attributes)

    return import_rows(runtime, read_rows(path, _ALIASES, "id"), result, read, skip_bad)


def read_recipient(
    given: dict[str, Any], switches: dict[str, str], *, from_table: bool = False
) -> tuple[Recipient, dict[str, bool]]:
    """A flat row as a recipient and their channel switches. Other columns become attributes."""
    fields: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    enabled: dict[str, bool] = {}
    for heading, cell in given.items():
        column = (
            heading if from_table or heading in _FIELDS else _ALIASES.get(name := column_name(heading), name)
        )
        value = None if cell == "" else cell
        if column in switches:
            if value is not None:
                enabled[switches[column]] = switch(column, value)
        elif column in _FIELDS:
            if value is not None or column not in ("id", "active", "attributes"):
                fields[column] = value
        elif _OPT_OUT_WORDS.search(column):
            # Kept as an attribute it would have no effect, and those who said no would be mailed.
            raise ValueError(
                f"{heading}: is not read; give consent as true or false under {', '.join(switches)}"
            )
        else:
            attributes[heading] = _TRUTH.get(value.lower(), value) if from_table and value else value
    if attributes and isinstance(nested := fields.get("attributes", {}), dict):
        fields["attributes"] = nested | attributes
    return Recipient.model_validate(fields), enabled
