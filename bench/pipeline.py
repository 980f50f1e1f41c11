"""Kafka → provider → trail, beside a bare aiohttp POST loop and a tuned Celery pipeline."""

import argparse
import asyncio
import json
import os
import statistics
import time
from pathlib import Path

import aiohttp

from tests.harness import Shop

from .baseline.run import TUNINGS, Tuning, celery_rate
from .flow import LATENCY, Flow, flow, orders
from .stage import on_sandbox

_CELERY_COUNT = 8000


async def bare_loop(shop: Shop, count: int, concurrency: int) -> float:
    """Calls a second, with one ready-made body and nothing else to do."""
    body = json.dumps(
        {
            "personalizations": [{"to": [{"email": "u1@example.com"}]}],
            "from": {"email": "hello@example.com", "name": "Example Shop"},
            "subject": "Order A-1 has shipped",
            "content": [
                {"type": "text/plain", "value": "Hello User 1, order A-1 is on its way."},
                {"type": "text/html", "value": "<p>Hello User 1, order <b>A-1</b> is on its way.</p>"},
            ],
        }
    ).encode()
    headers = {"Authorization": f"Bearer {shop.env['SENDGRID_API_KEY']}", "Content-Type": "application/json"}
    url, todo = f"{shop.env['SENDGRID_URL']}/v3/mail/send", iter(range(count))
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), raise_for_status=True
    ) as session:

        async def post() -> None:
            for _ in todo:
                async with session.post(url, data=body, headers=headers) as reply:
                    await reply.read()

        started = time.perf_counter()
        await asyncio.gather(*(post() for _ in range(concurrency)))
        return count / (time.perf_counter() - started)


async def plain_flow(shop: Shop, count: int) -> Flow:
    shop.change_rule("order-shipped", channels=["email"])
    await shop.open()
    await shop.add_people(count)
    return await flow(shop, orders(count), count)


async def measure(servers: dict[str, str], directory: Path, count: int, rounds: int, *, celery: bool) -> None:
    async def baseline(tuning: Tuning) -> float:
        async with Shop(servers, directory / "celery") as shop:
            return await celery_rate(shop, tuning, _CELERY_COUNT)

    tuned = {}
    for tuning in TUNINGS if celery else ():
        tuned[tuning] = await baseline(tuning)
        print(f"Celery, {tuning}: {tuned[tuning]:,.0f}/s", flush=True)
    shares, multiples = [], []
    for number in range(rounds):
        async with Shop(servers, directory / f"round-{number}") as shop:
            await shop.simulator.behave("sendgrid", latency=LATENCY)
            ceiling = max(
                [await bare_loop(shop, count // 3, concurrency) for concurrency in (400, 800, 1600)]
            )
            result = await plain_flow(shop, count)
        shares.append(result.rate / ceiling)
        print(
            f"Postbell {result.rate:,.0f}/s, bare loop {ceiling:,.0f}/s. CPU µs each: {result.costs()}",
            flush=True,
        )
        if tuned:
            multiples.append(result.rate / (best := await baseline(max(tuned, key=tuned.__getitem__))))
            print(f"The best Celery again: {best:,.0f}/s", flush=True)
    print(f"On {os.cpu_count()} cores, the median share of the bare loop is {statistics.median(shares):.0%}")
    if multiples:
        print(f"and the median multiple of the best Celery is {statistics.median(multiples):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=60_000, help="notifications in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--celery", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    on_sandbox(
        lambda servers, directory: measure(
            servers, directory, options.count, options.rounds, celery=options.celery
        )
    )


if __name__ == "__main__":
    main()
