"""Asks a provider's breakers and quota, and the channel's budget, which of a batch may be sent now."""

import random
import time
from collections import Counter
from typing import Any, NamedTuple

from ..schema.notification import Verdict
from ..schema.segments import count_segments
from ..schema.states import Reason, State
from ..store.runtime import Runtime
from ..store.spend import charge
from ..telemetry.logs import log
from .failover import Split, held
from .job import URGENT, Job
from .providers.base import Message, Provider

_ASK_AGAIN = 0.04


class Sorted(NamedTuple):
    """Jobs in none of these wait in their line for the quota."""

    admitted: list[Job]
    diverted: list[Job]
    decided: list[tuple[Job, Verdict]]


async def admit(runtime: Runtime, provider: Provider[Any], split: Split, jobs: list[Job]) -> Sorted:
    """The jobs have one rank."""
    result = Sorted([], [], [])
    if not jobs:
        return result
    admission = await runtime.breakers.admit(
        provider.name, provider.settings, jobs[0].rank, Counter(job.route for job in jobs)
    )
    left = {route: gate.allowed for route, gate in admission.gates.items()}
    for job in jobs:
        gate = admission.gates[job.route]
        if left[job.route]:
            left[job.route] -= 1
            job.is_probe = gate.is_open
            result.admitted.append(job)
        elif split.divert(job, provider.name, is_open=gate.is_open):
            result.diverted.append(job)
        elif gate.is_open:
            result.decided.append((job, held(job, provider.name, gate)))
        else:
            split.backlogs[provider.name].block(job, min(max(admission.wait, _ASK_AGAIN), 1), admission.rate)
    return result


async def over_budget(runtime: Runtime, rendered: list[tuple[Job, Message]]) -> list[tuple[Job, Verdict]]:
    """Put a price on each text message, charge those that fit, and return the rest with their holds."""
    name = rendered[0][0].notification.channel
    channel = runtime.project.settings.channels[name]
    unpaid = [(job, message) for job, message in rendered if job.cost is None] if channel.prices else []
    costs = [
        channel.price(job.route.country) * count_segments(message.parts.get("text", "")).count
        for job, message in unpaid
    ]
    fitting, holds = len(costs), []
    if costs and channel.budget:
        fitting, budget, _ = await charge(
            runtime.redis, name, channel, costs, urgent=unpaid[0][0].rank == URGENT
        )
        for job, _ in unpaid[fitting:]:
            due_at = min(
                time.time() + budget.window / 10 * random.uniform(0.1, 1), job.notification.expires_at
            )
            holds.append((job, Verdict(State.SCHEDULED, Reason.OVER_BUDGET, f"over {budget}", due_at)))
        if holds:
            log.error("budget_spent", channel=name, budget=str(budget), held=len(holds))
    for (job, _), cost in zip(unpaid[:fitting], costs, strict=False):
        job.cost = cost
    return holds
