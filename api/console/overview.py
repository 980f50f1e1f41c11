"""The funnel, latency, lanes, providers and spend. It reads the hourly counts, never the trail's rows."""

import time
from collections import Counter
from datetime import UTC, datetime

from aiohttp import web

from ...config.units import DAY, HOUR
from ...operations.monitor import lane_ages
from ...operations.providers import budgets, force_breaker, provider_states
from ...store import rollups, stops, timers
from ...store.outage import Unreachable
from ..endpoint import validated
from ..operate import Forcing
from . import charts
from .visit import EVERYONE, OPERATORS, Pages, Visit

pages = Pages()
PERIODS = {"24h": (24, HOUR), "7d": (28, 6 * HOUR), "30d": (30, DAY)}  # columns, and the span of each


def period_of(visit: Visit, default: str) -> tuple[str, float]:
    """Its name and its start. The last column is the one that is under way."""
    name = visit.form["period"] if visit.form.get("period") in PERIODS else default
    columns, step = PERIODS[name]
    return name, (time.time() // step - columns + 1) * step


@pages("GET /", EVERYONE, "Overview")
async def overview(visit: Visit) -> web.Response:
    runtime, database = visit.runtime, visit.runtime.database
    period, since = period_of(visit, "24h")
    count, step = PERIODS[period]
    rows = await rollups.read(database, "funnel", since)
    slots = charts.fates_by(await rollups.read(database, "over_time", since, step=step), "slot")
    try:
        providers, spent = await provider_states(runtime), await budgets(runtime)
    except Unreachable:
        providers, spent = None, []
    by_tier = charts.fates_by(rows, "priority")
    return visit.show(
        "overview",
        period=period,
        fates=charts.FATES,
        totals=sum(by_tier.values(), Counter[str]()),
        funnels={"tier": by_tier} | {name: charts.fates_by(rows, name) for name in ("channel", "provider")},
        columns={
            datetime.fromtimestamp(since + n * step, UTC): slots.get(n, Counter()) for n in range(count)
        },
        latencies=charts.latencies(rows, runtime.project.settings.priorities),
        reasons=charts.top_reasons(rows),
        lanes=await lane_ages(runtime),
        timers_late_by=await timers.late_by(database),
        pauses=[one for one in await stops.in_force(database) if one["effect"] == "pause"],
        providers=providers,
        budgets=spent,
        spend=await rollups.read(database, "spend", since),
    )


@pages("POST /breaker", OPERATORS)
async def set_breaker(visit: Visit) -> web.Response:
    provider, state = visit.form.get("provider", ""), validated(Forcing, visit.given("state")).state
    consequence = "Its messages, urgent ones too, go to another provider or are held until you release it."
    if state == "open" and (asking := visit.ask(f"Stop using {provider}?", consequence)) is not None:
        return asking
    await visit.record("force breaker", provider=provider, state=state)
    await force_breaker(visit.runtime, provider, state, None, visit.user.actor)
    return visit.done(
        "", f"The breaker of {provider} is {'left to itself' if state == 'auto' else f'forced {state}'}."
    )
