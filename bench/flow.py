"""One timed run of events through router, scheduler and two workers, with the default settings and logs."""

import asyncio
import subprocess
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil

from postbell.sandbox.state import State
from postbell.store.broker import lanes_of
from tests.harness import Shop, eventually

LATENCY = 0.05
PROVIDERS = ("sendgrid", "smtp", "twilio", "apns", "fcm", "webhook")


class Flow(NamedTuple):
    rate: float  # notifications a second
    cpu: dict[str, float]  # by role or server, seconds for each

    def costs(self) -> str:
        return ", ".join(f"{name} {seconds * 1e6:.0f}" for name, seconds in self.cpu.items())


def orders(count: int, **data: object) -> Iterator[dict]:
    """Each for another recipient."""
    for n in range(count):
        yield {
            "id": f"order-{n}",
            "type": "order.shipped",
            "user_id": f"u{n}",
            "data": {"order_id": f"A-{n}"} | data,
        }


async def accepted(shop: Shop) -> int:
    async with shop.simulator.session.get("/_sim/counts") as reply:
        return sum(one["accepted"] for one in (await reply.json()).values())


async def sent(shop: Shop, count: int) -> None:
    """It asks seldom, so that watching costs the pipeline nothing."""
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline and await accepted(shop) < count:  # noqa: ASYNC110
        await asyncio.sleep(0.25)


async def reached(shop: Shop, count: int, *states: str) -> None:
    query = (
        "SELECT coalesce(sum(count), 0) AS n FROM audit.hourly_notifications WHERE delivery_state = ANY(%s)"
    )
    deadline = time.monotonic() + 900
    while shop.sql(query, list(states))[0]["n"] < count:
        if time.monotonic() > deadline:
            raise SystemExit(f"Fewer than {count:,} became {' or '.join(states)}, so there is no result.")
        await asyncio.sleep(0.25)


async def start(shop: Shop, role: str, number: int = 1) -> list[subprocess.Popen]:
    project, processes = shop.runtime.project, [shop.spawn(role) for _ in range(number)]
    word, times = {
        "router": ("partitions_assigned", len(project.topics)),
        "worker": ("consuming", len(lanes_of(project))),
        "scheduler": ("scheduler_started", 1),
    }[role]
    await eventually(lambda: all(one.log.read_text().count(word) >= times for one in processes))
    return processes


def cpu_seconds(pids: Iterable[int]) -> float:
    """With their children, living or not."""
    processes = [psutil.Process(pid) for pid in pids]
    family = [one for process in processes for one in (process, *process.children(recursive=True))]
    return sum(sum(one.cpu_times()[:4]) for one in family if one.is_running())


async def flow(shop: Shop, events: Iterable[dict], count: int, *, calls: int | None = None) -> Flow:
    """The clock runs from the first event's entry in the trail to the last `sent` there."""
    began = shop.sql("SELECT now()")[0]["now"]
    await shop.emit(*events)
    await shop.simulator.reset()
    for provider in PROVIDERS:
        await shop.simulator.behave(provider, latency=LATENCY)
    workers, schedulers = await asyncio.gather(start(shop, "worker", 2), start(shop, "scheduler"))
    routers = [shop.spawn("router")]
    await eventually(lambda: "event_" in routers[0].log.read_text())
    servers = State.load(shop.directory.parent / "sandbox/sandbox.json").processes
    pids = {"workers": workers, "router": routers, "scheduler": schedulers} | {
        name: [servers[name]] for name in ("postgres", "redis", "rabbitmq", "kafka", "simulators")
    }
    at_start = {name: cpu_seconds(one.pid for one in group) for name, group in pids.items()}
    calls = count if calls is None else calls
    await sent(shop, calls)
    await reached(shop, count, "sent")
    cpu = {
        name: (cpu_seconds(one.pid for one in group) - at_start[name]) / count for name, group in pids.items()
    }
    (span,) = shop.sql(
        "SELECT max(updated_at) - min(created_at) AS span, count(*) FROM audit.notifications"
        " WHERE created_at >= %s AND delivery_state = 'sent'",
        began,
    )
    if span["count"] != count or await accepted(shop) != calls:
        raise SystemExit("Not every notification was sent exactly once, so there is no result.")
    return Flow(count / span["span"].total_seconds(), cpu)
