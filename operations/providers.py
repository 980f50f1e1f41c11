"""What operators see of the providers, and do to them."""

import time
from typing import Any

from ..config.document import suggest
from ..config.settings import country_code
from ..schema.errors import InvalidField
from ..store.breakers import BreakerState, Force
from ..store.database import queries
from ..store.runtime import Runtime
from ..store.spend import charge
from ..telemetry.logs import log

_SQL = queries("sms")


async def provider_states(runtime: Runtime) -> list[dict[str, Any]]:
    project = runtime.project
    shares: dict[str, list[str]] = {}
    for name, channel in project.settings.channels.items():
        if project.is_split(name):
            for provider, share in (await runtime.breakers.shares(name, channel, only_read=True)).items():
                shares.setdefault(provider, []).append(f"{share:.0f}% of {name}")
    rows = []
    for name in project.settings.providers:
        state = await runtime.breakers.inspect(name)
        rows.append(
            {
                "provider": name,
                "breaker": ", ".join(map(_described, state.breakers)) or "closed",
                "share": ", ".join(shares.get(name, ())) or None,
                "slowed_to": state.throttled_to and f"{state.throttled_to:,.0f}/s",
            }
        )
    return rows


def _described(breaker: BreakerState) -> str:
    country, setup, tier = breaker.route.partition("/")
    words = ("forced" * breaker.forced, "open" if breaker.is_open else "closed", country and f"for {country}")
    return " ".join(filter(None, (*words, setup and f"({tier}: credentials or settings)")))


async def force_breaker(
    runtime: Runtime, provider: str, force: Force, country: str | None, actor: str
) -> list[dict[str, Any]]:
    providers = runtime.project.settings.providers
    if provider not in providers:
        raise InvalidField("provider", f"there is no provider {provider!r}{suggest(provider, providers)}")
    try:
        route = country_code(country) if country else ""
    except ValueError as error:
        raise InvalidField("country", str(error)) from None
    await runtime.breakers.inspect(provider, force, route)
    log.warning("breaker_forced", provider=provider, route=route, to=force, actor=actor)
    return await provider_states(runtime)


async def budgets(runtime: Runtime) -> list[dict[str, Any]]:
    return [
        {
            "channel": name,
            "budget": str(budget),
            "spent": round(spent, 4),
            "share": round(spent / budget.most, 4),
        }
        for name, channel in runtime.project.settings.channels.items()
        if channel.budget
        for budget, spent in (await charge(runtime.redis, name, channel, [])).spent.items()
    ]


async def sms_usage(runtime: Runtime, period: float, digits: int) -> list[dict[str, Any]]:
    """Texts, cost and the share of codes that were used. Codes that nobody uses are a sign of pumping."""
    project = runtime.project
    urgent = [name for name, tier in project.settings.priorities.items() if tier.urgent]
    rows = []
    for name, channel in project.settings.channels.items():
        if project.addresses[name] == "phone":
            found = await runtime.database.dicts(
                _SQL["usage"],
                channel=name,
                since=time.time() - period,
                digits=digits,
                urgent=urgent,
                verified=channel.verified_event,
            )
            for row in found:
                used = row.pop("codes_used")
                share = round(used / row["codes"], 3) if row["codes"] and channel.verified_event else None
                rows.append({"channel": name, **row, "share_used": share})
    return rows
