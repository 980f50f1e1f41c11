"""Whether a notification may go now: stops, consent and expiry, judged alike by router and worker."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from ..schema.notification import Notification, Verdict
from ..schema.recipient import Preference
from ..schema.states import Reason, State
from .database import Sql, queries
from .stops import Stop

_SQL = queries("standing")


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
        return (
            self.stopped(notification, "cancel")
            or expired(notification, now)
            or self.refusal(notification)
            or self.stopped(notification, "pause")
        )

    def stopped(self, notification: Notification, effect: str) -> Verdict | None:
        for stop in self.stops:
            if stop.effect == effect and stop.covers(notification):
                return stop.verdict(notification)
        return None

    def refusal(self, notification: Notification) -> Verdict | None:
        if notification.recipient_id in self.inactive:
            return Verdict(State.SUPPRESSED, Reason.INACTIVE_RECIPIENT)
        choices = self._choices.get(notification.recipient_id)
        if choices and not choices.get(notification.channel, choices.get("", True)):
            return Verdict(State.SUPPRESSED, Reason.OPTED_OUT, f"{notification.channel} is switched off")
        return None


def expired(notification: Notification, now: float) -> Verdict | None:
    return Verdict(State.EXPIRED, Reason.EXPIRED) if now >= notification.expires_at else None


async def look(sql: Sql, recipients: Iterable[str], *, profiles: bool = False) -> Standing:
    return await sql.decode(Standing, _SQL["look"], recipients=list(set(recipients)), profiles=profiles)
