"""The limits that a notification must fit."""

from ..schema.states import Reason
from ..store.windows import Window
from .checks import Case


class Limit(Window, gc=False):
    reason: Reason = Reason.RATE_LIMITED


def limits_of(case: Case) -> list[Limit]:
    notification, rule = case.notification, case.rule
    channel, tier = notification.channel, notification.priority
    waits = case.project.settings.priorities[tier].over_limit == "wait"
    limits = [
        Limit(f"{channel}:{tier}:{rate.window:g}:{notification.recipient_id}", *rate, waits)
        for rate in case.project.limits[channel, tier]
    ]
    if rule and rule.ceiling:
        limits.append(
            Limit(f"ceiling.:{rule.ceiling.window:g}:{rule.name}", *rule.ceiling, True, Reason.RULE_CEILING)
        )
    return limits
