"""Turns the hourly counts into what the overview draws."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

Row = dict[str, Any]
FATES = {
    "delivered": ("delivered",),
    "sent": ("sent",),
    "waiting": ("scheduled", "queued", "retrying"),
    "withheld": ("suppressed", "digested", "cancelled"),
    "failed": ("failed", "bounced", "dead", "expired", "unknown"),
}
FATE_OF = {state: fate for fate, states in FATES.items() for state in states}


class Latency(NamedTuple):
    counts: dict[float, int]  # by the bound that they were under
    median: float
    p99: float


def fates_by(rows: Iterable[Row], column: str) -> dict[Any, Counter[str]]:
    """The largest first."""
    found: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row[column] != "":
            found[row[column]][FATE_OF[row["state"]]] += row["count"]
    return dict(sorted(found.items(), key=lambda item: -item[1].total()))


def latencies(rows: list[Row], tiers: Iterable[str]) -> dict[str, Latency]:
    bounds = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 1800, math.inf)
    found = {}
    for tier in tiers:
        counts = dict.fromkeys(bounds, 0)
        for row in rows:
            if row["priority"] == tier and row["within"]:
                counts[row["within"]] += row["count"]
        if total := sum(counts.values()):
            below = list(zip(bounds, accumulate(counts.values()), strict=True))
            median, p99 = (next(bound for bound, n in below if n >= total * share) for share in (0.5, 0.99))
            found[tier] = Latency(counts, median, p99)
    return found


def top_reasons(rows: Iterable[Row], most: int = 8) -> list[tuple[tuple[str, str], int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row["reason"]:
            counts[row["state"], row["reason"]] += row["count"]
    return counts.most_common(most)
