"""Takes the limit slots of a batch of decisions, and holds or suppresses the excess."""

from collections import Counter
from collections.abc import Iterable

from ..config.units import Rate
from ..schema.ids import timeless
from ..schema.notification import Verdict
from ..schema.states import Reason, State
from ..store.redis import Redis
from ..store.windows import Slot, take_slots
from ..telemetry import metrics
from ..telemetry.logs import log
from .decide import LIMITS_CHECK, Decision


async def admit(redis: Redis, decisions: Iterable[Decision], *, dry_run: bool = False) -> None:
    limited = [(decision, decision.limits) for decision in decisions if decision.limits]
    slots = [
        Slot(timeless(one.notification.id), limits, one.notification.expires_at) for one, limits in limited
    ]
    over_ceiling: Counter[str] = Counter()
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
            if limit.reason is Reason.RULE_CEILING and not dry_run:
                over_ceiling[decision.notification.rule] += 1
    for rule, held in over_ceiling.items():
        log.error("rule_over_ceiling", rule=rule, held=held)
        metrics.CEILING_HOLDS.labels(rule).inc(held)
