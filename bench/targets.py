"""The router alone, critical latency, memory under a large backlog, ten times the data, and stored bytes."""

import argparse
import asyncio
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from uuid import uuid4

import redis

from tests.harness import Shop

from .flow import cpu_seconds, flow, orders, reached, sent, start
from .people import add_people
from .pipeline import plain_flow
from .seed import seed_trail
from .stage import on_sandbox, percentile

NewShop = Callable[[], Shop]


def peak_megabytes(process: subprocess.Popen) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def latency(new_shop: NewShop, scale: float) -> None:
    """Critical, from creation until an instant provider has it"""
    async with new_shop() as shop:
        top = (await plain_flow(shop, int(30_000 * scale))).rate
    async with new_shop() as shop:
        shop.template("stamp", sms={"text": "{{ data.at }}"})
        shop.add_rule("code", "code", channels=["sms"], template="stamp", priority="critical")
        shop.change_rule("order-shipped", channels=["email"])
        await shop.open()
        await add_people(shop, people := int(top * 12), has_devices=False)
        await shop.simulator.behave("sendgrid", latency=0.05)
        await asyncio.gather(start(shop, "router"), start(shop, "scheduler"), start(shop, "worker", 2))
        codes, bulk = iter(range(people)), orders(people)

        async def every(seconds: float, ticks: int, emit: Callable[[], Awaitable[None]]) -> None:
            began = time.monotonic()
            for tick in range(1, ticks + 1):
                await emit()
                await asyncio.sleep(began + tick * seconds - time.monotonic())

        def code() -> Awaitable[None]:
            event = {"type": "code", "user_id": f"u{next(codes)}", "data": {"at": time.time()}}
            return shop.emit(event, topic=shop.runtime.project.intake_topic("critical"))

        async def phase(name: str, rate: float) -> None:
            began, before = time.time(), await shop.simulator.count("twilio")
            load = every(0.05, 400 * bool(rate), lambda: shop.emit(*islice(bulk, int(rate / 20))))
            await asyncio.gather(every(0.05, 400, code), load)
            await shop.simulator.reaches("twilio", before + 400)
            waits = [
                call["at"] - at
                for call in await shop.simulator.calls("twilio")
                if (at := float(call["text"])) >= began
            ]
            median, p99 = (percentile(waits, rank) * 1000 for rank in (50, 99))
            print(f"  {name}: median {median:.0f} ms, p99 {p99:.0f} ms")

        await every(0.05, 40, code)  # so that every connection is open
        await shop.simulator.reaches("twilio", 40)
        await phase("idle", 0)
        await phase(f"beside {top / 2:,.0f} emails a second, half of the top rate", top / 2)


async def _router_behind(shop: Shop, count: int) -> subprocess.Popen:
    """Start a router on a backlog of emails, each to another recipient."""
    shop.change_rule("order-shipped", channels=["email"])
    await shop.open(partitions=4)
    await shop.add_people(count)
    await shop.emit(*orders(count))
    (process,) = await start(shop, "router")
    return process


async def router(new_shop: NewShop, scale: float) -> None:
    """One router, Kafka → RabbitMQ, on four partitions"""
    count, rates = int(100_000 * scale), []
    for _ in range(3):
        async with new_shop() as shop:
            process = await _router_behind(shop, count)
            before = cpu_seconds([process.pid])
            await reached(shop, count, "queued")  # seen a little late, which covers the last publish
            each = (cpu_seconds([process.pid]) - before) / count
            (row,) = shop.sql("SELECT min(created_at) AS began FROM audit.notifications")
            rates.append(count / (datetime.now(UTC) - row["began"]).total_seconds())
            print(f"  {rates[-1]:,.0f}/s, with {each * 1e6:.0f} µs of its CPU each", flush=True)
    print(f"  the median is {statistics.median(rates):,.0f}/s")


async def backlog(new_shop: NewShop, scale: float) -> None:
    """A million timers due at once; memory with a million queued"""
    count, people = int(1_000_000 * scale), int(100_000 * scale)
    async with new_shop() as shop:
        router = await _router_behind(shop, people)
        await reached(shop, people, "queued")
        (scheduler,) = await start(shop, "scheduler")
        early = peak_megabytes(router)

        due = datetime.now(UTC) + timedelta(seconds=10 + count / 5000)
        for first in range(0, count, people):
            await shop.emit(
                *(
                    one | {"id": f"later-{first}-{one['id']}", "scheduled_at": due.isoformat()}
                    for one in orders(people)
                )
            )
        await reached(shop, count, "scheduled")
        await asyncio.sleep((due - datetime.now(UTC)).total_seconds())
        await reached(shop, count + people, "queued")
        print(f"  {count:,} timers, one scheduler: {count / (time.time() - due.timestamp()):,.0f}/s")

        await shop.simulator.behave("sendgrid", latency=0.05)
        workers = await start(shop, "worker", 2)
        await sent(shop, people // 3)
        first_peak = max(map(peak_megabytes, workers))
        await sent(shop, people)
        late, last_peak = peak_megabytes(router), max(map(peak_megabytes, workers))
        print(
            f"  router: {early:.0f} MB at peak after {people:,}, and {late:.0f} MB after {count + people:,}"
        )
        print(f"  scheduler: {peak_megabytes(scheduler):.0f} MB")
        print(f"  worker: {first_peak:.0f} MB after {people // 3:,}, and {last_peak:.0f} MB after {people:,}")


async def growth(new_shop: NewShop, scale: float) -> None:
    """Ten times the recipients, rules and stored trail"""
    count, rates = int(40_000 * scale), []
    for factor in (1, 10):
        async with new_shop() as shop:
            shop.change_rule("order-shipped", channels=["email"])
            others = [
                {"name": f"r{n}", "event": f"kind{n}.*", "channels": ["email"], "template": "sale"}
                for n in range(50 * factor)
            ]
            shop.configure(rules=[*shop.settings["rules"], *others])
            await shop.open()
            await shop.add_people(count)
            await seed_trail(shop, int(100_000 * scale) * factor, 3 * factor, count * (factor - 1) + 1000)
            shop.sql("CHECKPOINT")
            rates.append((await flow(shop, orders(count), count)).rate)
    print(f"  {rates[0]:,.0f}/s, then {rates[1]:,.0f}/s: a ratio of {rates[1] / rates[0]:.2f}")


async def footprint(new_shop: NewShop, scale: float) -> None:
    """Bytes for each notification"""
    count = int(60_000 * scale)
    async with new_shop() as shop:
        (before,) = shop.sql("SELECT pg_current_wal_lsn() AS lsn")
        await plain_flow(shop, count)
        (wal,) = shop.sql("SELECT pg_current_wal_lsn() - %s::pg_lsn AS bytes", before["lsn"])
        tables = {
            table: shop.sql(
                "SELECT sum(pg_total_relation_size(relid)) AS bytes FROM pg_partition_tree(%s)",
                f"postbell.{table}",
            )[0]["bytes"]
            for table in ("inbox", "events", "notifications", "history")
        }
        print(
            f"  PostgreSQL, with indexes and before a vacuum: {_each(tables | {'WAL': wal['bytes']}, count)}"
        )
        with redis.Redis.from_url(shop.env["POSTBELL_REDIS_URL"]) as client:
            used = {}
            for part in ("tokens", "ledger", "windows"):
                asking = client.pipeline(transaction=False)
                for key in client.scan_iter(f"{shop.namespace}:{part}:*", 10_000):
                    asking.memory_usage(key, samples=0)
                used[part] = sum(asking.execute())
        print(f"  Redis: {_each(used, count)}")


def _each(totals: dict[str, float], count: int) -> str:
    return ", ".join(f"{name} {total / count:,.0f}" for name, total in totals.items())


def main() -> None:
    parts = {part.__name__: part for part in (router, latency, footprint, growth, backlog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")

    async def run(servers: dict[str, str], directory: Path) -> None:
        for name in options.parts or parts:
            print(parts[name].__doc__, flush=True)
            await parts[name](lambda: Shop(servers, directory / uuid4().hex), options.scale)

    on_sandbox(run)


if __name__ == "__main__":
    main()
