"""What recipients have chosen, and which choice counts for a notification."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

Setting = Literal["enabled", "frequency", "quiet_hours"]


class Preference(Struct, gc=False):
    """One choice. An empty channel, category or type means every one; no value means back to the default."""

    recipient_id: str
    setting: Setting
    value: bool | str | None
    channel: str = ""
    category: str = ""
    type: str = ""
    changed_at: float | None = None

    def specificity(self) -> tuple[bool, bool, bool]:
        return bool(self.type), bool(self.category), bool(self.channel)

    def scope(self) -> str:
        names = (
            f"type {self.type}" * bool(self.type),
            f"category {self.category}" * bool(self.category),
            self.channel,
        )
        return " on ".join(filter(None, names)) or "everything"


class About(NamedTuple):
    """What preferences know of a notification."""

    channel: str
    category: str | None
    type: str


def choice_for(about: About, setting: Setting, preferences: Iterable[Preference]) -> Preference | None:
    """The most specific: type, then category, then channel. Two kinds of no are not overruled lightly."""
    applying = [
        one
        for one in preferences
        if one.setting == setting
        and one.channel in ("", about.channel)
        and one.category in ("", about.category)
        and one.type in ("", about.type)
    ]
    applying.sort(key=Preference.specificity, reverse=True)
    if applying and applying[-1].value is False and not any(applying[-1].specificity()):
        # A no to everything stands against whatever was said before it.
        said_at = applying[-1].changed_at or 0
        applying = [one for one in applying if (one.changed_at or 0) > said_at] + applying[-1:]
    on_this_channel = next((one for one in applying if one.channel), None)
    if on_this_channel and on_this_channel.value is False:
        return on_this_channel  # a yes to a subject does not turn a channel back on
    return applying[0] if applying else None
