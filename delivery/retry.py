"""What follows a provider call."""

import random

import msgspec

from ..config.settings import Tier
from ..config.units import HOUR, MINUTE
from ..schema.notification import Call, Move, Notification, Verdict
from ..schema.states import Outcome, Reason, State

_SENT = Verdict(State.SENT)
_JITTER = 0.2
_THROTTLE_WAIT = 10.0  # when the provider names none
_SETUP_WAIT = 1.0
_REASONS = {
    Outcome.UNAVAILABLE: Reason.PROVIDER_UNAVAILABLE,
    Outcome.UNKNOWN: Reason.OUTCOME_UNKNOWN,
}


def after_call(notification: Notification, call: Call, tier: Tier, now: float) -> Move:
    if call.outcome is Outcome.ACCEPTED:
        return Move(notification, _SENT, call)
    if call.outcome is Outcome.REFUSED:
        return Move(notification, Verdict(State.FAILED, Reason.PROVIDER_REFUSED, call.detail), call)

    if call.outcome is Outcome.UNSENDABLE:
        return Move(notification, Verdict(State.DEAD, Reason.TEMPLATE_ERROR, call.detail), call)

    def retry(reason: Reason, wait: float) -> Verdict:
        asked = min(call.retry_after or 0, HOUR) * random.uniform(1, 1 + _JITTER)
        due_at = now + max(wait * random.uniform(1 - _JITTER, 1 + _JITTER), asked)
        return Verdict(State.RETRYING, reason, call.detail, min(due_at, notification.expires_at))

    if call.outcome is Outcome.THROTTLED:
        wait = _THROTTLE_WAIT if call.retry_after is None else 1.0
        return Move(notification, retry(Reason.PROVIDER_THROTTLED, wait), call)

    if call.outcome is Outcome.MISCONFIGURED:  # it is held until someone mends that, and uses no attempt
        wait = min(_SETUP_WAIT * notification.attempt**2, 10 * MINUTE)
        return Move(notification, retry(Reason.PROVIDER_MISCONFIGURED, wait), call)

    waits = tier.retry[notification.failures :]
    if call.outcome is Outcome.UNKNOWN and (tier.on_unknown == "stop" or not waits):
        # Not dead, even when out of attempts: replaying the dead must not repeat what may have gone.
        verdict = Verdict(State.UNKNOWN, Reason.OUTCOME_UNKNOWN, call.detail)
    elif waits:
        verdict = retry(_REASONS[call.outcome], waits[0])
    else:
        verdict = Verdict(State.DEAD, Reason.ATTEMPTS_EXHAUSTED, call.detail)
    return Move(msgspec.structs.replace(notification, failures=notification.failures + 1), verdict, call)
