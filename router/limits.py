"""Takes the limit slots of a batch of decisions, and holds or suppresses the excess."""

from collections.abc import Iterable

from ..config.project import Project
from ..config.units import Rate
from ..schema.ids import timeless
from ..schema.notification import Verdict
from ..schema.states import Reason, State
from ..store.runtime import Runtime
from ..store.windows import Slot, take_slots
from .decide import Decision


async def apply_limits(
    runtime: Runtime, project: Project, decisions: Iterable[Decision], *, dry_run: bool = False
) -> None:
    tiers = project.settings.priorities
    limited = []
    for decision in decisions:
        if decision.windows:
            notification = decision.notification
            waits = tiers[notification.priority].over_limit == "wait"
            slot = Slot(timeless(notification.id), decision.windows, notification.expires_at if waits else 0)
            limited.append((decision, slot))
    answers = await take_slots(runtime.redis, [slot for _, slot in limited], dry_run=dry_run)
    for (decision, slot), full in zip(limited, answers, strict=True):
        if full:
            window = slot.windows[full.window]
            detail = f"over {Rate(window.most, window.span)}"
            if slot.give_up_at:
                due_at = min(full.fits_at, slot.give_up_at)
                decision.verdict = Verdict(State.SCHEDULED, Reason.RATE_LIMITED, detail, due_at)
            else:
                decision.verdict = Verdict(State.SUPPRESSED, Reason.RATE_LIMITED, detail)
