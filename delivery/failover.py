"""Chooses a provider for each message: the channel's first whose breaker lets it through."""

import random
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..config.units import MINUTE
from ..schema.notification import Notification, Verdict
from ..schema.states import Reason, State
from ..store.breakers import Breakers
from .providers.base import Provider


class Route(NamedTuple):
    provider: Provider[Any]
    probe: bool


async def choose_routes(
    breakers: Breakers, providers: Sequence[Provider[Any]], notifications: Sequence[Notification]
) -> list[Route | Verdict]:
    """A route for each notification, or a hold when every breaker is open. A hold uses no attempt."""
    routes: list[Route | Verdict] = []
    gates = []
    for provider in providers:
        if wanted := len(notifications) - len(routes):
            gate = await breakers.admit(provider.name, provider.settings.breaker, wanted)
            routes += [Route(provider, gate.is_open)] * gate.allowed
            gates.append(gate)
    if held := notifications[len(routes) :]:
        soonest = min(gates, key=lambda gate: gate.next_probe_in)
        detail = ", ".join(provider.name for provider in providers)
        # The longer the outage, the less often its backlog comes round, and the wider it is spread.
        spread = min(1 + soonest.open_since / 4, 5 * MINUTE)
        for notification in held:
            due_at = time.time() + soonest.next_probe_in + random.uniform(0, spread)
            routes.append(
                Verdict(State.SCHEDULED, Reason.BREAKER_OPEN, detail, min(due_at, notification.expires_at))
            )
    return routes
