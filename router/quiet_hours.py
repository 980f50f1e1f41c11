"""Quiet hours hold a notification until the morning. They never drop it, and urgent tiers pass."""

from ..schema.clock import QuietHours, next_change, parse_quiet_hours
from ..schema.notification import Verdict
from ..schema.states import Reason, State
from .case import Case


def check_quiet_hours(case: Case) -> Verdict | None:
    if not (hours := _hours(case)):
        return None
    is_quiet, changes_at = next_change(hours, case.zone, case.now)
    if is_quiet:
        detail = f"{' and '.join(map(str, hours))} in {case.zone}"
        return Verdict(State.SCHEDULED, Reason.QUIET_HOURS, detail, case.wait_until(changes_at))
    case.notification.quiet_at = changes_at
    return None


def after_quiet_hours(case: Case, moment: float) -> float:
    hours = _hours(case)
    is_quiet, changes_at = next_change(hours, case.zone, moment) if hours else (False, 0.0)
    return changes_at if is_quiet else moment


def _hours(case: Case) -> tuple[QuietHours, ...]:
    """The tier's and the recipient's own both count, unless together they would leave no time at all."""
    notification, settings = case.notification, case.project.settings
    apply = settings.channels[notification.channel].quiet_hours
    if case.is_urgent or apply is False or (apply is None and case.project.is_in_app(notification.channel)):
        return ()
    by_tier = settings.priorities[notification.priority].quiet_hours
    if not (choice := case.standing.choice(notification, "quiet_hours")):
        return (by_tier,) if by_tier else ()
    own = parse_quiet_hours(str(choice.value))
    if not by_tier or by_tier == own or (own.covers(by_tier.end) and by_tier.covers(own.end)):
        return (own,)
    return (by_tier, own)
