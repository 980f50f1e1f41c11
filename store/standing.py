"""Whether a notification may go now: stops, consent and expiry, judged alike by router and worker."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from ..schema.device import Device
from ..schema.notification import Notification, Verdict
from ..schema.preferences import About, Preference, Setting, choice_for
from ..schema.states import UNFINISHED, Reason, State
from .database import Sql, queries
from .stops import Stop
from .trail import Progress

_SQL = queries("standing")


class Standing(Struct, dict=True):
    """What was true of some recipients at one moment. Its judgements are pure.

    A digest is judged by its members: it goes while any of them may, and a pause on one holds it.
    """

    profiles: dict[str, dict[str, Any]] = {}
    inactive: set[str] = set()
    preferences: list[Preference] = []
    devices: list[Device] = []  # the live ones, the latest first
    stops: list[Stop] = []
    progress: dict[str, Progress] = {}  # of the steps before fallbacks

    def __post_init__(self) -> None:
        self._preferences: dict[str, list[Preference]] = {}
        for preference in self.preferences:
            self._preferences.setdefault(preference.recipient_id, []).append(preference)
        self._devices: dict[str, list[Device]] = {}
        for device in self.devices:
            self._devices.setdefault(device.recipient_id, []).append(device)
        self._stops: dict[str, list[Stop]] = {}
        self.add_stops(self.stops)

    def add_stops(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            self._stops.setdefault(stop.key, []).append(stop)

    def judge(self, notification: Notification, now: float) -> Verdict | None:
        """What keeps the notification from going now, if anything does."""
        if notification.members and not self.live_members(notification, now):
            return self.judge(notification.members[0], now)
        return (
            self.stopped(notification, "cancel")
            or expired(notification, now)
            or self.refusal(notification)
            or self.stopped(notification, "pause")
            or _turned_quiet(notification, now)
        )

    def live_members(self, digest: Notification, now: float) -> list[Notification]:
        return [
            one
            for one in digest.members
            if not (verdict := self.judge(one, now)) or verdict.state in UNFINISHED
        ]

    def stopped(self, notification: Notification, effect: str) -> Verdict | None:
        if not self._stops:
            return None
        found = [self._stop(one, effect) for one in notification.members or [notification]]
        stop = next(filter(None, found), None) if effect == "pause" or all(found) else None
        return stop.verdict(notification) if stop else None

    def devices_of(self, recipient_id: str) -> list[Device]:
        return self._devices.get(recipient_id, [])

    def refusal(self, notification: Notification) -> Verdict | None:
        if (own := notification.terms.device) and all(
            one.id != own.id for one in self.devices_of(notification.recipient_id)
        ):
            return Verdict(State.SUPPRESSED, Reason.DEVICE_GONE)
        if notification.members:
            refusals = [self.refusal(one) for one in notification.members]
            return refusals[0] if all(refusals) else None
        if notification.recipient_id in self.inactive:
            return Verdict(State.SUPPRESSED, Reason.INACTIVE_RECIPIENT)
        terms = notification.terms
        if terms.mandatory:
            return None
        choice = self.choice(notification, "enabled")
        if choice and not choice.value:
            return Verdict(State.SUPPRESSED, Reason.OPTED_OUT, f"{choice.scope()} is switched off")
        # Leaving a channel on is no consent to a category that has to be asked for.
        asked_for = choice and (choice.category or choice.type or (choice.channel and terms.default == "off"))
        if terms.default != "on" and not asked_for:
            return Verdict(State.SUPPRESSED, Reason.NOT_OPTED_IN)
        return None

    def choice(self, notification: Notification, setting: Setting) -> Preference | None:
        if not (preferences := self._preferences.get(notification.recipient_id)):
            return None
        about = About(notification.channel, notification.terms.category, notification.event.type)
        return choice_for(about, setting, preferences)

    def _stop(self, notification: Notification, effect: str) -> Stop | None:
        keys = ("", notification.recipient_id, *stop_keys(notification))
        stops = (stop for key in keys for stop in self._stops.get(key, ()))
        return next((stop for stop in stops if stop.effect == effect and stop.covers(notification)), None)


def expired(notification: Notification, now: float) -> Verdict | None:
    return Verdict(State.EXPIRED, Reason.EXPIRED) if now >= notification.expires_at else None


def _turned_quiet(notification: Notification, now: float) -> Verdict | None:
    """Quiet hours began while it was queued. The scheduler works out when they end."""
    if notification.quiet_at and now >= notification.quiet_at:
        return Verdict(State.SCHEDULED, Reason.QUIET_HOURS, due_at=now)
    return None


def stop_keys(notification: Notification) -> Iterator[str]:
    """The keys, other than its recipient's id, under which a stop for it may be filed."""
    for one in notification.members or (notification,):
        yield one.event.source_id or one.event.id
        if one.terms.cancel_key:
            yield one.terms.cancel_key


async def look(sql: Sql, notifications: Iterable[Notification], *, profiles: bool = False) -> Standing:
    notifications = list(notifications)
    keys = (key for one in notifications for key in stop_keys(one))
    devices = any(one.terms.device for one in notifications)
    return await look_up(
        sql, (one.recipient_id for one in notifications), keys, profiles=profiles, devices=devices
    )


async def look_up(
    sql: Sql, recipients: Iterable[str], keys: Iterable[str], *, profiles: bool = False, devices: bool = False
) -> Standing:
    return await sql.decode(
        Standing,
        _SQL["look"],
        recipients=list(set(recipients)),
        keys=["", *set(keys)],
        profiles=profiles,
        devices=devices or profiles,
    )
