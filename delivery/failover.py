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
    groups: dict[str | None, list[int]] = {}  # a device's token belongs to one provider
    for index, notification in enumerate(notifications):
        device = notification.terms.device
        groups.setdefault(device.provider if device else None, []).append(index)
    chosen: dict[int, Route | Verdict] = {}
    for name, indexes in groups.items():
        if usable := [provider for provider in providers if name in (None, provider.name)]:
            chosen.update(
                zip(
                    indexes,
                    await _first_open(breakers, usable, [notifications[n] for n in indexes]),
                    strict=True,
                )
            )
        else:
            chosen.update(
                dict.fromkeys(
                    indexes, Verdict(State.DEAD, Reason.NO_ROUTE, f"{name} no longer serves this channel")
                )
            )
    return [chosen[index] for index in range(len(notifications))]


async def _first_open(
    breakers: Breakers, providers: Sequence[Provider[Any]], notifications: Sequence[Notification]
) -> list[Route | Verdict]:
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
