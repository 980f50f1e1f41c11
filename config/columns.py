"""A recipient as a flat row: from a spreadsheet, a JSON file or a Kafka topic."""

import re
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..schema.fields import MAX_ID_LENGTH
from ..schema.recipient import Recipient
from .project import Project

BUILT_IN_CHANNELS = ("email", "sms", "push", "in_app")
ID_ALIASES = dict.fromkeys(("user_id", "userid", "recipient_id", "recipient"), "id")
PROFILE_ALIASES = ID_ALIASES | {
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
_FIELDS = frozenset(Recipient.model_fields)
_SWITCH = TypeAdapter(bool)
_TRUTH = {"true": True, "false": False}  # as text, "false" would be true in a condition
_OPT_OUT_WORDS = re.compile(r"opt(ed)?_?(out|in)(_|$)|unsubscribed?$|do_not_(contact|e_?mail|text)")


def column_name(heading: str) -> str:
    """'Time Zone', 'timeZone' and 'time-zone' are all time_zone."""
    return (_snake_case if len(heading) <= MAX_ID_LENGTH else _snake_case.__wrapped__)(heading)


@lru_cache(maxsize=1024)  # of short headings only, or it could hold a gigabyte
def _snake_case(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading.strip())
    return re.sub(r"\W+", "_", spaced.lower()).strip("_")


def known_channels(project: Project) -> dict[str, str]:
    """By the name that a column would give it. A switch may come before its channel is set up."""
    return {column_name(name): name for name in (*BUILT_IN_CHANNELS, *project.settings.channels)}


def switches_of(project: Project) -> dict[str, str]:
    return {f"{column}_enabled": channel for column, channel in known_channels(project).items()}


def switch(column: str, value: object) -> bool:
    try:
        return _SWITCH.validate_python(value)
    except ValidationError:
        raise ValueError(f"{column}: should be true or false") from None


def read_recipient(
    given: dict[str, Any],
    switches: dict[str, str],
    *,
    from_table: bool = False,
    keep_other_columns: bool = True,
) -> tuple[Recipient, dict[str, bool]]:
    """The recipient and their channel switches. Other columns become attributes. Raises ValueError."""
    fields: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    enabled: dict[str, bool] = {}
    for heading, cell in given.items():
        column = PROFILE_ALIASES.get(name := column_name(heading), name)
        value = None if cell == "" else cell
        if column in switches:
            if value is not None:
                enabled[switches[column]] = switch(column, value)
        elif column in _FIELDS:
            if value is not None or column not in ("id", "active", "attributes"):
                fields[column] = value
        elif _OPT_OUT_WORDS.search(column):
            # Anywhere else it would have no effect, and those who said no would be mailed.
            raise ValueError(
                f"{heading}: is not read; give consent as true or false under {', '.join(switches)}"
            )
        elif keep_other_columns:
            attributes[heading] = _TRUTH.get(value.lower(), value) if from_table and value else value
    if attributes and isinstance(nested := fields.get("attributes", {}), dict):
        fields["attributes"] = nested | attributes
    return Recipient.model_validate(fields), enabled
