"""A channel's budgets."""

from typing import NamedTuple

from ..config.settings import Channel
from ..config.units import Rate
from .redis import Redis


class Charged(NamedTuple):
    fitting: int  # how many of the costs, from the first, were charged
    tightest: Rate
    spent: dict[Rate, float]  # before this charge


async def charge(
    redis: Redis, name: str, channel: Channel, costs: list[float], *, urgent: bool = True
) -> Charged:
    share = 1 if urgent else 1 - channel.budget_reserve
    fitting, tightest, spent = await redis.run(
        "spend", channel=name, budgets=channel.budget, costs=costs, share=share
    )
    return Charged(fitting, channel.budget[tightest], dict(zip(channel.budget, spent, strict=True)))
