"""Imports opt-outs and preferences from an old sender, each with its original time and origin."""

from collections.abc import Awaitable
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from ..config.columns import ID_ALIASES, column_name, known_channels, switch
from ..config.document import suggest
from ..schema.fields import Text
from ..store.recipients import Choice, save_choices
from ..store.runtime import Runtime
from .files import BadRows, Row, read_rows
from .imports import Imported, id_in, import_rows, named_fields, past_time

_ALIASES = ID_ALIASES | {
    **dict.fromkeys(
        ("time", "timestamp", "date", "updated_at", "opted_out_at", "unsubscribed_at"), "changed_at"
    ),
    **dict.fromkeys(("unsubscribed", "opt_out", "optout"), "opted_out"),
    "subscribed": "enabled",
    "source": "origin",
}


class _Line(BaseModel):
    channel: Text = Field(description="Or `all`.")
    category: Text = ""
    event_type: Text = ""
    origin: Text | None = None


def import_preferences(
    runtime: Runtime,
    path: Path,
    *,
    opt_outs: bool = False,
    zone: ZoneInfo | None = None,
    skip_bad: bool = False,
) -> Awaitable[Imported]:
    """With `opt_outs`, a row that does not say otherwise is an opt-out."""
    channels = known_channels(runtime.project) | {"all": ""}
    result = Imported(BadRows(path))

    def read(row: Row) -> Choice:
        fields = named_fields(row, _ALIASES)
        result.ignored.update(
            fields.keys() - {*_Line.model_fields, "id", "enabled", "opted_out", "changed_at"}
        )
        owner, line = id_in(fields), _Line.model_validate(fields)
        if (channel := channels.get(column_name(line.channel).replace("e_mail", "email"))) is None:
            raise ValueError(
                f"channel: should be one of {', '.join(channels)}{suggest(line.channel, channels)}"
            )
        if line.category and line.category not in (categories := runtime.project.categories):
            raise ValueError(f"category: there is no such category{suggest(line.category, categories)}")
        scope = (channel, "" if line.event_type else line.category, line.event_type)
        choice = Choice(
            owner,
            "enabled",
            _enabled(fields, opt_outs),
            *scope,
            origin=line.origin or f"import:{path.name}",
        )
        choice.changed_at = past_time(fields, "changed_at", zone)
        return choice

    return import_rows(runtime, read_rows(path, _ALIASES, "id"), result, read, save_choices, skip_bad)


def _enabled(fields: dict[str, object], opt_outs: bool) -> bool:
    if "enabled" in fields:
        return switch("enabled", fields["enabled"])
    if "opted_out" in fields:
        return not switch("opted_out", fields["opted_out"])
    if opt_outs:
        return False
    raise ValueError("enabled: is required; for a file that lists only opt-outs, pass --opt-outs")
