"""Takes the limit slots of a batch of decisions, holds or suppresses the excess, and splits pushes."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from ..config.units import Rate
from ..schema.device import Device
from ..schema.ids import notification_id, timeless
from ..schema.notification import GO, Move, OnDevice, Verdict
from ..schema.states import Reason, State
from ..store.redis import Redis
from ..store.windows import Slot, take_slots
from ..telemetry import metrics
from ..telemetry.logs import log
from .decide import LIMITS_CHECK, Decision


async def admit(redis: Redis, decisions: Sequence[Decision], *, dry_run: bool = False) -> None:
    limited = [(decision, decision.limits) for decision in decisions if decision.limits]
    slots = [
        Slot(timeless(one.notification.id), limits, one.notification.expires_at) for one, limits in limited
    ]
    alarms: Counter[tuple[str, Reason]] = Counter()
    for (decision, limits), full in zip(
        limited, await take_slots(redis, slots, dry_run=dry_run), strict=True
    ):
        if full:
            limit = limits[full.window]
            due_at = min(full.fits_at, decision.notification.expires_at) if limit.waits else None
            state = State.SCHEDULED if limit.waits else State.SUPPRESSED
            decision.verdict = Verdict(
                state, limit.reason, f"over the {limit.kind} of {Rate(limit.most, limit.span)}", due_at
            )
            decision.check = LIMITS_CHECK
            if limit.reason is not Reason.RATE_LIMITED and not dry_run:
                alarms[decision.notification.rule, limit.reason] += 1
    for decision in decisions:
        if decision.devices and decision.verdict.state is State.QUEUED:
            _split(decision, decision.devices)
    for (rule, reason), number in alarms.items():
        if reason is Reason.RULE_CEILING:
            log.error("rule_over_ceiling", rule=rule, held=number)
            metrics.CEILING_HOLDS.labels(rule).inc(number)
        else:
            log.error("adjacent_numbers_blocked", rule=rule, blocked=number)


def _split(decision: Decision, devices: list[Device]) -> None:
    """A copy for each device, which is sent and retried alone."""
    parent = decision.notification
    for device in devices:
        copy_id = notification_id(parent.event.id, parent.id, device.id, str(parent.attempt))
        terms = replace(
            parent.terms, standby=None, device=OnDevice(device.id, device.provider, parent.id, parent.attempt)
        )
        copy = replace(parent, id=copy_id, address=device.token, terms=terms, fallback_id=None, attempt=1)
        decision.copies.append(Move(copy, GO))
    parent.terms = replace(parent.terms, is_parent=True)
