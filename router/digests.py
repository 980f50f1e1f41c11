"""Whether a notification joins a digest, which one, and when that is due."""

from msgspec.structs import replace

from ..schema.clock import next_local_time
from ..schema.ids import digest
from ..schema.notification import Verdict
from ..schema.states import Reason, State
from .case import Case
from .quiet_hours import after_quiet_hours
from .rules import key_of


def check_digest(case: Case) -> Verdict | None:
    notification = case.notification
    if (
        notification.members
        or notification.failures
        or notification.event.sealed
        or notification.terms.device
    ):
        return None
    if not (group := _by_preference(case) or _by_rule(case)):
        return None
    name, due_at = group
    has_template = name[0] == "rule" and bool(case.rule and case.rule.digest and case.rule.digest.template)
    notification.terms = replace(notification.terms, digest_template=has_template)
    # Whatever arrives during the night joins the same digest, which goes in the morning.
    due_at = case.wait_until(after_quiet_hours(case, due_at))
    address = (notification.address or "") if notification.terms.inline else ""
    key = digest(*name, notification.recipient_id, address, notification.channel, notification.priority)
    return Verdict(State.SCHEDULED, Reason.AWAITING_DIGEST, due_at=due_at, digest_key=key)


def _by_preference(case: Case) -> tuple[tuple[str, ...], float] | None:
    """A daily or weekly digest gathers the notifications of every rule."""
    choice = case.standing.choice(case.notification, "frequency")
    if not choice or choice.value == "immediate" or case.is_urgent or case.notification.terms.mandatory:
        return None
    schedule = case.project.settings.frequency
    day = schedule.day if choice.value == "weekly" else None
    return ("frequency", str(choice.value)), next_local_time(schedule.at, day, case.zone, case.now)


def _by_rule(case: Case) -> tuple[tuple[str, ...], float] | None:
    if not (case.rule and (wanted := case.rule.digest)) or (
        wanted.when and not wanted.when(case.variables())
    ):
        return None
    key = key_of(wanted.key, case.variables()) if wanted.key else None
    due_at = (
        case.now + (wanted.window or 0)
        if wanted.at is None
        else next_local_time(wanted.at, wanted.day, case.zone, case.now)
    )
    return ("rule", case.rule.name, key or ""), due_at
