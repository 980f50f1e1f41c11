"""Kafka → provider → trail, beside a bare aiohttp POST loop against the same simulator.

The pipeline has its default settings, logs included: one router, one scheduler and two workers.
Its clock runs from the first event's entry in the trail to the last `sent` there.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import aiohttp
import psutil

from tests.harness import Shop, eventually

from .stage import on_sandbox

LATENCY = 0.05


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


def cpu_seconds(process: subprocess.Popen) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


async def pipeline(shop: Shop, count: int) -> tuple[float, dict[str, float]]:
    """Notifications a second, and each role's CPU seconds for one."""
    shop.change_rule("order-shipped", channels=["email"])
    await shop.open()
    await shop.add_people(count)
    await shop.emit(
        *(
            {"id": f"e{n}", "type": "order.shipped", "user_id": f"u{n}", "data": {"order_id": f"A-{n}"}}
            for n in range(count)
        )
    )
    await shop.simulator.reset()
    await shop.simulator.behave("sendgrid", latency=LATENCY)
    roles = {
        "worker 1": shop.spawn("worker"),
        "worker 2": shop.spawn("worker"),
        "scheduler": shop.spawn("scheduler"),
    }
    await eventually(lambda: all("consuming" in roles[f"worker {n}"].log.read_text() for n in (1, 2)))
    roles["router"] = shop.spawn("router")
    await shop.routed(1)
    at_start = {role: cpu_seconds(process) for role, process in roles.items()}
    deadline = time.monotonic() + 600
    while await shop.simulator.count("sendgrid") < count and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.5)  # seldom, so that watching costs the pipeline nothing
    await shop.settled(count)
    cpu = {role: (cpu_seconds(process) - at_start[role]) / count for role, process in roles.items()}
    (span,) = shop.sql("SELECT max(updated_at) - min(created_at) AS span FROM audit.notifications")
    if (
        not shop.count("delivery_state = 'sent'")
        == await shop.simulator.count("sendgrid", "accepted")
        == count
    ):
        raise SystemExit("Not every notification was sent exactly once, so there is no result.")
    return count / span["span"].total_seconds(), cpu


async def measure(servers: dict[str, str], directory: Path, count: int, rounds: int) -> None:
    shares = []
    for number in range(rounds):
        async with Shop(servers, directory / f"round-{number}") as shop:
            await shop.simulator.behave("sendgrid", latency=LATENCY)
            ceiling = max(
                [await bare_loop(shop, count // 2, concurrency) for concurrency in (400, 800, 1600)]
            )
            rate, cpu = await pipeline(shop, count)
        shares.append(rate / ceiling)
        costs = ", ".join(f"{role} {seconds * 1e6:.0f} µs" for role, seconds in cpu.items())
        print(
            f"bare loop {ceiling:,.0f}/s, Postbell {rate:,.0f}/s, share {shares[-1]:.0%} (CPU each: {costs})"
        )
    print(f"Median share of the bare loop on {os.cpu_count()} cores: {statistics.median(shares):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=60_000, help="notifications in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    on_sandbox(lambda servers, directory: measure(servers, directory, options.count, options.rounds))


if __name__ == "__main__":
    main()
