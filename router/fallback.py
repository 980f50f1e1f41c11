"""A fallback stands by from the start. Each change to the step before it brings it here again."""

from ..schema.notification import Standby, Verdict
from ..schema.states import UNFINISHED, Reason, State
from ..store.trail import Progress
from .case import Case

_NO_CAUSE = (Reason.NOT_NEEDED, Reason.AWAITING_DIGEST)


def check_fallback(case: Case) -> Verdict | None:
    notification = case.notification
    if not (standby := notification.terms.standby):
        return None
    if case.is_new:  # the steps before it are not in the trail yet
        return Verdict(State.SCHEDULED, Reason.STANDING_BY, due_at=case.now)
    progress = case.standing.progress
    if any(_suffices(progress[one], standby) for step in standby.steps for one in step if one in progress):
        return Verdict(State.CANCELLED, Reason.NOT_NEEDED)
    last_step = [progress[one] for one in standby.steps[-1] if one in progress]
    due_at = max((_given_up_at(one, standby.after, case.now) for one in last_step), default=case.now)
    if due_at > case.now:
        return Verdict(State.SCHEDULED, Reason.STANDING_BY, due_at=case.wait_until(due_at))
    if (notification.planned_at or 0) >= case.now or notification.planned_at is None:
        # Called on early, so it must not keep the life that it was given for the longest wait.
        notification.expires_at = min(notification.expires_at, case.expiry_from(case.now))
        notification.planned_at = case.now
    return None


def _suffices(earlier: Progress, standby: Standby) -> bool:
    if earlier.state is State.SUPPRESSED:
        return earlier.reason is Reason.RATE_LIMITED  # a limit is there to reduce messages, not to move them
    if earlier.state is State.DELIVERED:
        return earlier.is_read or standby.unless == "delivered"
    return (
        earlier.state is State.DIGESTED
        or earlier.reason in _NO_CAUSE
        or (earlier.state is State.SENT and not standby.after)
    )


def _given_up_at(previous: Progress, after: float | None, now: float) -> float:
    """The clock for a confirmation starts when the step is first queued, not while it is held."""
    if (
        after
        and previous.released_at
        and previous.state in (*UNFINISHED, State.SENT, State.UNKNOWN, State.DELIVERED)
    ):
        return previous.released_at + after
    return max(previous.expires_at, now) + 1 if previous.state in UNFINISHED else now
