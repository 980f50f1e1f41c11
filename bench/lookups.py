"""How long `why`, each console page and each documented query take on a large stored trail."""

import argparse
import inspect
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import aiohttp
import psycopg

from postbell.operations.audit.subject import report_on
from postbell.operations.users import make_link, save_user
from postbell.operations.why import why
from tests.harness import Shop, eventually, free_port

from .seed import seed_trail
from .stage import on_sandbox

TARGET = 0.2
_RUNS = 7


def recipes() -> dict[str, str]:
    text = (Path(__file__).parents[1] / "docs/sql-recipes.md").read_text()
    return dict(re.findall(r"^## (.*?)\n.*?```sql\n(.*?)```", text, re.MULTILINE | re.DOTALL))


async def timed(name: str, work: Callable[[int], object]) -> bool:
    """`work` gets the run's number, by which it can ask about someone else each time."""
    times = []
    for run in range(_RUNS):
        started = time.perf_counter()
        if inspect.isawaitable(result := work(run)):
            await result
        times.append(time.perf_counter() - started)
    median = statistics.median(times)
    print(
        f"{name:<66}{median * 1000:>8.0f}{max(times) * 1000:>8.0f}  {'ok' if median < TARGET else 'MISSED'}",
        flush=True,
    )
    return median < TARGET


async def measure(shop: Shop) -> bool:
    runtime, port = shop.runtime, free_port()
    shop.spawn("api", "--port", str(port))
    await save_user(runtime.database, "bench", "operator", "a bench's password", "bench")
    notification = str(
        shop.sql("SELECT id FROM postbell.notifications WHERE recipient_id = '1500' LIMIT 1")[0]["id"]
    )
    searches: dict[str, Callable[[int], str]] = {
        "a recipient": lambda run: str(2000 + run),
        "an address": lambda run: f"u{3000 + run}@example.com",
        "an event": lambda run: f"e{1234 * run + 1}",
        "a correlation id": lambda run: f"c{777 * run + 1}",
        "a notification": lambda _: notification,
        "something unknown": lambda run: f"nothing-{run}",
    }
    print(f"{'milliseconds':<66}{'median':>8}{'worst':>8}")
    results = [
        await timed(
            f"why: {name}", lambda run, wanted=wanted: why(runtime.database, wanted(run), messages=True)
        )
        for name, wanted in searches.items()
    ]
    results.append(await timed("audit subject", lambda run: report_on(runtime, str(4000 + run), None, None)))

    shop.api_url = f"http://127.0.0.1:{port}"
    await eventually(partial(shop.client(None).answers, "/health/live"))
    async with aiohttp.ClientSession(
        shop.api_url, cookie_jar=aiohttp.CookieJar(unsafe=True), raise_for_status=True
    ) as browser:

        async def load(path: str) -> None:
            async with browser.get(f"/console{path}") as reply:
                await reply.read()

        await load(f"/enter?token={await make_link(runtime.database, 'bench')}")
        for path in (
            "",
            "?period=30d",
            "/dead-letters",
            "/dead-letters?period=30d",
            "/rules",
            "/campaigns",
            "/templates",
            "/try",
            "/actions",
        ):
            results.append(await timed(f"console{path}", lambda _, path=path: load(path)))  # noqa: PERF401
        for name, wanted in searches.items():
            results.append(
                await timed(
                    f"console/search: {name}",
                    lambda run, wanted=wanted: load(f"/search?{urlencode({'q': wanted(run + _RUNS)})}"),
                )
            )

    with psycopg.connect(await shop.auditor_url(), autocommit=True, prepare_threshold=None) as auditor:
        for question, query in recipes().items():
            results.append(
                await timed(f"SQL: {question}", lambda _, query=query: auditor.execute(query).fetchall())
            )
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5_000_000, help="stored notifications")
    parser.add_argument("--days", type=int, default=395, help="over how many days, each with its partitions")
    options = parser.parse_args()

    async def run(servers: dict[str, str], directory: Path) -> bool:
        async with Shop(servers, directory / "project") as shop:
            await shop.open()
            await seed_trail(shop, options.count, options.days, options.count // 50)
            stored = shop.sql("SELECT sum(count) FROM audit.hourly_notifications")[0]["sum"]
            print(f"{stored:,} notifications over {options.days} days")
            return await measure(shop)

    sys.exit(0 if on_sandbox(run) else 1)


if __name__ == "__main__":
    main()
