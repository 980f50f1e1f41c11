"""A recipient's preferences as one document, which is how the API shows and changes them."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..config.columns import known_channels
from ..config.document import suggest
from ..config.project import Project
from ..schema.clock import QuietHoursText
from ..schema.errors import InvalidField, dotted
from ..schema.fields import Text
from ..schema.preferences import Preference, Setting
from ..store.recipients import Choice, load_preferences, save_choices
from ..store.runtime import Runtime

_Key = tuple[Setting, str, str, str]  # setting, channel, category, type
_SWITCHED = ("email", "sms", "push")


class ChannelChoices(BaseModel):
    """null means the default."""

    model_config = ConfigDict(extra="forbid")

    enabled: bool | None = None
    frequency: Literal["immediate", "daily", "weekly"] | None = None


class SubjectChoices(ChannelChoices):
    channels: dict[Text, ChannelChoices] = Field({}, max_length=100)


class Preferences(SubjectChoices):
    """The most specific choice wins: type, then category, then channel."""

    email_enabled: bool | None = None
    sms_enabled: bool | None = None
    push_enabled: bool | None = None
    quiet_hours: QuietHoursText | None = None
    categories: dict[Text, SubjectChoices] = Field({}, max_length=500)
    types: dict[Text, SubjectChoices] = Field({}, max_length=500)


async def read_preferences(runtime: Runtime, recipient_id: str) -> dict[str, Any]:
    return _document(await load_preferences(runtime.database, recipient_id))


async def change_preferences(
    runtime: Runtime, recipient_id: str, wanted: Preferences, origin: str, *, replace: bool
) -> dict[str, Any]:
    """Change what is given. With `replace`, all else goes back to its default."""
    changes = dict(_flatten(wanted, runtime.project))
    async with runtime.database.transaction() as transaction:
        stored = await load_preferences(transaction, recipient_id, lock=True)
        current = {(one.setting, one.channel, one.category, one.type): one.value for one in stored}
        if replace:
            # A switch that reads true by default was not chosen just because the document came back.
            echoed = {("enabled", channel, "", ""): True for channel in _SWITCHED}.items() - current.items()
            changes = dict.fromkeys(current) | {
                key: value for key, value in changes.items() if key in current or (key, value) not in echoed
            }
        choices = [
            Choice(recipient_id, key[0], value, *key[1:], origin=origin)
            for key, value in changes.items()
            if value != current.get(key) or (value is not None and not replace)
        ]
        await save_choices(transaction, choices)
        return _document(await load_preferences(transaction, recipient_id))


def _flatten(wanted: Preferences, project: Project) -> Iterator[tuple[_Key, bool | str | None]]:
    channels, categories = known_channels(project).values(), project.categories
    subjects: list[tuple[tuple[str, ...], SubjectChoices, str, str]] = [((), wanted, "", "")]
    subjects += [(("types", name), one, "", name) for name, one in wanted.types.items()]
    for name, one in wanted.categories.items():
        if name not in categories:  # a misspelt no would be kept, and have no effect
            raise InvalidField(f"categories.{name}", f"there is no such category{suggest(name, categories)}")
        subjects.append((("categories", name), one, name, ""))
    for where, subject, category, event_type in subjects:
        for channel, choices in {"": subject, **subject.channels}.items():
            if channel and channel not in channels:
                raise InvalidField(
                    dotted([*where, "channels", channel]),
                    f"there is no such channel{suggest(channel, channels)}",
                )
            settings: tuple[Setting, ...] = ("enabled", "frequency")
            for setting in settings:
                if setting in choices.model_fields_set:
                    yield (setting, channel, category, event_type), getattr(choices, setting)
    for channel in _SWITCHED:
        if f"{channel}_enabled" in wanted.model_fields_set:
            value, nested = getattr(wanted, f"{channel}_enabled"), wanted.channels.get(channel)
            if nested and "enabled" in nested.model_fields_set and nested.enabled != value:
                raise InvalidField(f"{channel}_enabled", f"contradicts channels.{channel}.enabled")
            yield ("enabled", channel, "", ""), value
    if "quiet_hours" in wanted.model_fields_set:
        yield ("quiet_hours", "", "", ""), str(wanted.quiet_hours) if wanted.quiet_hours else None


def _document(preferences: list[Preference]) -> dict[str, Any]:
    document: dict[str, Any] = {f"{channel}_enabled": True for channel in _SWITCHED}
    document |= {
        "enabled": None,
        "frequency": None,
        "quiet_hours": None,
        "channels": {},
        "categories": {},
        "types": {},
    }
    for one in preferences:
        place = document
        if one.type or one.category:
            place = document["types" if one.type else "categories"].setdefault(one.type or one.category, {})
        elif one.channel in _SWITCHED and one.setting == "enabled":
            document[f"{one.channel}_enabled"] = one.value
            continue
        if one.channel:
            place = place.setdefault("channels", {}).setdefault(one.channel, {})
        place[one.setting] = one.value
    return document
