"""The limits that a notification must fit: its tier's, its channel's cap, and its rule's."""

from collections.abc import Iterable, Iterator

from ..config.units import Rate
from ..schema.ids import digest
from ..schema.states import Reason
from ..store.windows import Window
from .case import Case
from .rules import key_of


class Limit(Window, gc=False):
    kind: str = ""
    reason: Reason = Reason.RATE_LIMITED


def limits_of(case: Case) -> list[Limit]:
    """Raises EvaluationError."""
    notification, settings = case.notification, case.project.settings
    channel, tier = notification.channel, notification.priority
    waits = settings.priorities[tier].over_limit == "wait"
    # Someone given inline may have a new id each time, so their address is what is counted.
    who = (
        digest(notification.address)
        if notification.terms.inline and notification.address
        else notification.recipient_id
    )
    limits = list(
        _windows(f"{channel}:{tier}", who, case.project.limits[channel, tier], waits, f"{tier} limit")
    )
    if notification.address and case.project.addresses[channel] == "phone":
        limits += _number_limits(case, notification.address, waits)
    cap = settings.channels[channel].cap
    if (
        cap
        and not notification.terms.mandatory
        and (tier in cap.priorities if cap.priorities else not case.is_urgent)
    ):
        limits += _windows(f"{channel}:.cap", who, cap.rate, waits, "cap")
        limits += _windows(f"{channel}:.gap", who, [Rate(1, cap.gap)] if cap.gap else [], waits, "gap")
    if rule := case.rule:
        for own in rule.limits:
            # A missing key is not counted: sharing one window would lock out everyone who lacks it.
            if counted := key_of(own.key, case.variables()) if own.key else who:
                name = digest(rule.name, own.key.source if own.key else "", counted)
                own_waits = own.over_limit == "wait" if own.over_limit else waits and not own.key
                limits += _windows(f"{channel}:.rule", name, own.rate, own_waits, "rule's limit")
        if rule.ceiling:
            key = f".ceiling:{rule.ceiling.window:g}:{rule.name}"
            limits.append(Limit(key, *rule.ceiling, True, kind="ceiling", reason=Reason.RULE_CEILING))
    return limits


def _number_limits(case: Case, number: str, waits: bool) -> Iterator[Limit]:
    """Many accounts can share one number, and a fraud can walk through a block of numbers."""
    name, tier = case.notification.channel, case.notification.priority
    channel = case.project.settings.channels[name]
    if channel.per_number is not None:
        yield from _windows(f"{name}:.number", digest(number), channel.per_number, waits, "number's limit")
    elif not case.notification.terms.inline:
        yield from _windows(
            f"{name}:.number:{tier}", digest(number), case.project.limits[name, tier], waits, "number's limit"
        )
    adjacent = channel.adjacent
    if adjacent.recipients == "all" or (adjacent.recipients == "inline" and case.notification.terms.inline):
        block = number[: -adjacent.digits]
        key, kind = f"{name}:.block:{digest(block)}", f"limit for {block}{'x' * adjacent.digits}"
        yield Limit(key, *adjacent.numbers, member=digest(number), kind=kind, reason=Reason.ADJACENT_NUMBERS)


def _windows(prefix: str, counted: str, rates: Iterable[Rate], waits: bool, kind: str) -> Iterator[Limit]:
    return (Limit(f"{prefix}:{rate.window:g}:{counted}", *rate, waits, kind=kind) for rate in rates)
