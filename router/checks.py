"""The checks that a notification passes, in order. The first that gives a verdict decides."""

from collections.abc import Callable

from ..schema.ids import time_of
from ..schema.notification import Verdict
from ..schema.recipient import phone_country
from ..schema.states import Reason, State
from ..store.standing import expired
from .case import Case
from .digests import check_digest
from .fallback import check_fallback
from .quiet_hours import check_quiet_hours
from .rules import NOBODY


def planned_time(case: Case) -> float | None:
    scheduled_at, delay = case.occurrence.event.scheduled_at, case.rule.delay if case.rule else None
    if not (scheduled_at or delay):
        return None
    return max(case.occurrence.origin.occurred_at, scheduled_at.timestamp() if scheduled_at else 0) + (
        delay or 0
    )


def condition_holds(case: Case) -> bool:
    """For a condition that reads the recipient. While they are unknown it cannot say no."""
    when = case.rule.when if case.rule else None
    return not (when and "recipient" in when.reads and case.profile is not None) or bool(
        when(case.variables())
    )


def _configured(case: Case) -> Verdict | None:
    notification, settings = case.notification, case.project.settings
    if notification.channel not in settings.channels or notification.priority not in settings.priorities:
        return Verdict(
            State.DEAD, Reason.NO_ROUTE, f"{notification.channel}.{notification.priority} is not configured"
        )
    requested = case.occurrence.event.channels
    if requested is not None and notification.channel not in requested:
        return Verdict(State.SUPPRESSED, Reason.CHANNEL_NOT_REQUESTED)
    return None


def _planned(case: Case) -> Verdict | None:
    """The recipient may change their mind or their address meanwhile, so those are judged then."""
    if (planned := planned_time(case)) and planned > case.now and not case.notification.members:
        return Verdict(State.SCHEDULED, Reason.SCHEDULED, due_at=case.wait_until(planned))
    return None


def _recipient(case: Case) -> Verdict | None:
    notification = case.notification
    if notification.recipient_id == NOBODY:
        return Verdict(State.SUPPRESSED, Reason.NO_RECIPIENT)
    if case.profile is None:
        seen_at = time_of(notification.id)
        give_up_at = seen_at + case.project.settings.profile_wait
        if case.now >= give_up_at:
            return Verdict(State.SUPPRESSED, Reason.UNKNOWN_RECIPIENT)
        look_again = case.now + max(0.25, (case.now - seen_at) / 2)
        return Verdict(
            State.SCHEDULED,
            Reason.AWAITING_PROFILE,
            due_at=min(look_again, give_up_at, notification.expires_at),
        )
    if not (case.is_new or notification.failures or notification.members or condition_holds(case)):
        return Verdict(State.SUPPRESSED, Reason.NO_LONGER_MATCHES)
    return None


def _address(case: Case) -> Verdict | None:
    notification = case.notification
    if field := case.project.addresses[notification.channel]:
        if not (notification.address or case.devices()):
            return Verdict(State.SUPPRESSED, Reason.NO_ADDRESS, f"the recipient has no {field}")
        countries = case.project.settings.channels[notification.channel].countries
        if countries is not None and (country := phone_country(notification.address or "")) not in countries:
            return Verdict(State.SUPPRESSED, Reason.COUNTRY_NOT_ALLOWED, f"the number is in {country}")
    return None


CHECKS: dict[str, Callable[[Case], Verdict | None]] = {
    "channel": _configured,
    "not cancelled": lambda case: case.standing.stopped(case.notification, "cancel"),
    "not expired": lambda case: expired(case.notification, case.now),
    "fallback": check_fallback,
    "planned time": _planned,
    "recipient": _recipient,
    "consent": lambda case: case.standing.refusal(case.notification),
    "address": _address,
    "not paused": lambda case: case.standing.stopped(case.notification, "pause"),
    "digest": check_digest,
    "quiet hours": check_quiet_hours,
}
