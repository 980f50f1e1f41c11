"""Whether a notification may go now: stops, consent and expiry, judged alike by router and worker."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from ..schema.notification import Notification, Verdict
from ..schema.recipient import Preference
from ..schema.states import Reason, State
from .database import Sql, queries

_SQL = queries("standing")


class Stop(Struct, frozen=True):
    """A pause or a cancel. It covers what matches all of its filters, and may precede the event."""

    id: int
    effect: Literal["pause", "cancel"]
    rule: str | None = None
    source: str | None = None  # an event's source, or its topic
    channel: str | None = None
    since: float | None = None  # these two bound the event's time
    until: float | None = None

    def covers(self, notification: Notification) -> bool:
        event = notification.event
        return (
            self.rule in (None, notification.rule)
            and self.channel in (None, notification.channel)
            and self.source in (None, event.source, event.topic)
            and (self.since is None or event.occurred_at >= self.since)
            and (self.until is None or event.occurred_at <= self.until)
        )


class Standing(Struct, dict=True):
    """What was true of some recipients at one moment."""

    profiles: dict[str, dict[str, Any]] = {}
    inactive: set[str] = set()
    preferences: list[Preference] = []
    stops: list[Stop] = []

    def __post_init__(self) -> None:
        self._choices: dict[str, dict[str, bool]] = {}
        for preference in self.preferences:
            self._choices.setdefault(preference.recipient_id, {})[preference.channel] = preference.enabled

    def judge(self, notification: Notification, now: float) -> Verdict | None:
        """What keeps the notification from going now, if anything does. Pure."""
        stops = [stop for stop in self.stops if stop.covers(notification)] if self.stops else ()
        for stop in stops:
            if stop.effect == "cancel":
                return Verdict(State.CANCELLED, Reason.CANCELLED, f"by stop {stop.id}")
        if notification.recipient_id in self.inactive:
            return Verdict(State.SUPPRESSED, Reason.INACTIVE_RECIPIENT)
        if (choices := self._choices.get(notification.recipient_id)) and not choices.get(
            notification.channel, True
        ):
            return Verdict(State.SUPPRESSED, Reason.OPTED_OUT, f"{notification.channel} is switched off")
        if now >= notification.expires_at:
            return Verdict(State.EXPIRED, Reason.EXPIRED)
        for stop in stops:
            return Verdict(
                State.SCHEDULED, Reason.PAUSED, f"by stop {stop.id}", notification.expires_at, stop.id
            )
        return None


async def look(sql: Sql, recipients: Iterable[str], *, profiles: bool = False) -> Standing:
    return await sql.decode(Standing, _SQL["look"], recipients=list(set(recipients)), profiles=profiles)
