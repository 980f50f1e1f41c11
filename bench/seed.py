"""A large stored trail, written straight into the tables."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from postbell.config.units import DAY
from postbell.store import rollups
from tests.harness import Shop

_SQL = Path(__file__).with_suffix(".sql").read_text()
_AT_ONCE = 25_000


async def seed_trail(shop: Shop, notifications: int, days: int, people: int) -> None:
    """Spread evenly over the days up to now. Recipients have the ids 1000, 1001 and so on."""
    database, templates = shop.runtime.database, shop.runtime.project.templates
    start, events = datetime.fromtimestamp(time.time() - days * DAY, UTC), round(notifications / 2 / 0.995)
    step = timedelta(days) / events
    for day in range(0, days + 1, 20):  # a transaction can lock only so many new tables
        await database.rows(
            "SELECT postbell.make_partitions(%(day)s, %(more)s)",
            day=start + timedelta(day),
            more=min(19, days - day),
        )
    await database.rows(
        "INSERT INTO postbell.recipients (id, name, email, phone, active, attributes)"
        " SELECT n, 'User ' || n, 'u' || n || '@example.com', '+1202' || 5000000 + n, true, '{}'"
        " FROM generate_series(1000, 999 + %(people)s::int) n ON CONFLICT DO NOTHING",
        people=people,
    )
    await database.rows(
        "INSERT INTO postbell.consent"
        " SELECT id, 'enabled', 'email', '', '', 'false', now() - interval '30d', 'seed'"
        " FROM postbell.recipients WHERE id LIKE '%2'"
    )
    versions = json.dumps(
        {name: templates.find("order_shipped", name, "en").version for name in ("email", "sms")}
    )
    firsts = iter(range(0, events, _AT_ONCE))

    async def write() -> None:
        for first in firsts:
            last = min(first + _AT_ONCE, events) - 1
            await database.rows(
                _SQL,
                day=start + first * step,
                first=first,
                last=last,
                step=step,
                people=people,
                versions=versions,
            )

    await asyncio.gather(write(), write())
    while await rollups.fold(database, 100_000):
        pass
    await database.rows("VACUUM ANALYZE")
