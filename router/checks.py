"""The checks that a notification passes, in order. The first that gives a verdict decides."""

from collections.abc import Callable
from dataclasses import dataclass

from ..config.project import Project
from ..config.settings import Rule
from ..schema.notification import Notification, Verdict
from ..schema.recipient import phone_country
from ..schema.states import Reason, State
from ..store.standing import Standing, expired
from .rules import NOBODY, Occurrence


@dataclass(slots=True)
class Case:
    notification: Notification
    occurrence: Occurrence
    rule: Rule | None  # None once the rule has been removed
    project: Project
    standing: Standing
    now: float


def _requested(case: Case) -> Verdict | None:
    requested = case.occurrence.event.channels
    if requested is not None and case.notification.channel not in requested:
        return Verdict(State.SUPPRESSED, Reason.CHANNEL_NOT_REQUESTED)
    return None


def _planned_time(case: Case) -> Verdict | None:
    """The recipient may change their mind or their address meanwhile, so those are judged then."""
    notification = case.notification
    if notification.planned_at and notification.planned_at > case.now:
        return Verdict(
            State.SCHEDULED, Reason.SCHEDULED, due_at=min(notification.planned_at, notification.expires_at)
        )
    return None


def _recipient(case: Case) -> Verdict | None:
    recipient_id = case.notification.recipient_id
    if recipient_id == NOBODY:
        return Verdict(State.SUPPRESSED, Reason.NO_RECIPIENT)
    if recipient_id not in case.standing.profiles:
        return Verdict(State.SUPPRESSED, Reason.UNKNOWN_RECIPIENT)
    return None


def _address(case: Case) -> Verdict | None:
    notification = case.notification
    channel = case.project.settings.channels.get(notification.channel)
    if not channel or notification.priority not in case.project.settings.priorities:
        return Verdict(
            State.DEAD, Reason.NO_ROUTE, f"{notification.channel}.{notification.priority} is not configured"
        )
    if field := case.project.addresses[notification.channel]:
        if not notification.address:
            return Verdict(State.SUPPRESSED, Reason.NO_ADDRESS, f"the recipient has no {field}")
        if (
            channel.countries is not None
            and (country := phone_country(notification.address)) not in channel.countries
        ):
            return Verdict(State.SUPPRESSED, Reason.COUNTRY_NOT_ALLOWED, f"the number is in {country}")
    return None


CHECKS: dict[str, Callable[[Case], Verdict | None]] = {
    "channel requested": _requested,
    "not cancelled": lambda case: case.standing.stopped(case.notification, "cancel"),
    "not expired": lambda case: expired(case.notification, case.now),
    "planned time": _planned_time,
    "recipient known": _recipient,
    "consent": lambda case: case.standing.refusal(case.notification),
    "address": _address,
    "not paused": lambda case: case.standing.stopped(case.notification, "pause"),
}
