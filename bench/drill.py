"""What a drill works with: running roles, stamped events, and findings."""

import argparse
import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tests.harness import Shop, eventually

from .flow import start
from .people import add_people
from .stage import on_sandbox, percentile

PEOPLE = 20_000


class Finding(NamedTuple):
    text: str
    holds: bool
    timed: bool = False


class Drill:
    def __init__(self, shop: Shop, *, full: bool) -> None:
        self.shop = shop
        self.full = full
        self.people = PEOPLE if full else 1000
        self.has_devices = True
        self.emitted = Counter()
        lifted = {"limits": {tier: [] for tier in ("critical", "transactional", "marketing")}}
        shop.configure(channels={"email": lifted, "sms": lifted, "push": lifted})
        stamp = "{{ data.kind }} {{ data.at }} {{ event.id }}"
        shop.template(
            "stamp", email={"subject": "s", "text": stamp}, sms={"text": stamp}, push={"body": stamp}
        )
        kinds = {"email": {}, "critical": {"priority": "critical"}, "bulk": {"priority": "marketing"}}
        for kind, keys in (kinds | {"sms": {"channels": ["sms"]}, "push": {"channels": ["push"]}}).items():
            shop.add_rule(kind, kind, template="stamp", **keys)

    def size(self, full: float, short: float) -> float:
        return full if self.full else short

    async def open(self) -> None:
        """Everyone has an email address, a number and one device: even ones on APNs, odd ones on FCM."""
        shop = self.shop
        await shop.open()
        await add_people(shop, self.people, has_devices=self.has_devices)
        self.scheduler = shop.spawn("scheduler")
        (self.router,) = await start(shop, "router")

    async def start_workers(self, count: int = 0) -> None:
        self.workers = await start(self.shop, "worker", count or int(self.size(3, 2)))

    async def emit(self, kind: str, count: int) -> None:
        first, self.emitted[kind] = self.emitted[kind], self.emitted[kind] + count
        data = {"kind": kind, "at": time.time()}
        events = (
            {"id": f"{kind}{n}", "type": kind, "user_id": f"u{n % self.people}", "data": data}
            for n in range(first, first + count)
        )
        await self.shop.emit(
            *events, topic=self.shop.runtime.project.intake_topic("critical") if kind == "critical" else None
        )

    async def steady(self, seconds: float, **rates: int) -> None:
        started = time.monotonic()
        for tick in range(1, int(seconds * 10) + 1):
            await asyncio.gather(*(self.emit(kind, rate // 10) for kind, rate in rates.items()))
            await asyncio.sleep(started + tick / 10 - time.monotonic())

    async def latencies(
        self, provider: str, kind: str, since: float = 0, until: float = float("inf")
    ) -> list[float]:
        """From each event's creation until the provider had it."""
        stamps = (
            (call["at"], *call["text"].split()) for call in await self.shop.simulator.accepted(provider)
        )
        return [
            arrived - float(at)
            for arrived, own, at, _ in stamps
            if own == kind and since <= float(at) < until
        ]

    async def criticals_sent(self) -> None:
        sent = "priority = 'critical' AND delivery_state = 'sent'"
        await eventually(lambda: self.shop.count(sent) == self.emitted["critical"])

    def logged(self, event: str) -> list[float]:
        lines = (
            line
            for one in self.workers
            for line in one.log.read_text().split("\n")[:-1]
            if f'"{event}"' in line
        )
        return sorted(datetime.fromisoformat(json.loads(line)["timestamp"]).timestamp() for line in lines)

    async def keeps_pace(self, provider: str, kind: str, trouble_began: float, ended: float) -> Finding:
        before = percentile(await self.latencies(provider, kind, trouble_began - 3, trouble_began), 99)
        during = percentile(await self.latencies(provider, kind, trouble_began, ended), 99)
        return Finding(
            f"{provider} keeps its pace: p99 {before * 1000:.0f} ms before, {during * 1000:.0f} ms during",
            during < 1,
            True,
        )


def run_drills(drills: dict[str, Callable[[Drill], Awaitable[list[Finding]]]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("drills", nargs="*", metavar="DRILL", help=f"some of: {', '.join(drills)}")
    names = parser.parse_args().drills or list(drills)
    if unknown := set(names) - set(drills):
        parser.error(f"there is no drill {unknown.pop()}")

    async def run(servers: dict[str, str], directory: Path) -> bool:
        all_hold = True
        for name in names:
            print(f"\n{drills[name].__doc__}", flush=True)
            async with Shop(servers, directory / name) as shop:
                for finding in await drills[name](Drill(shop, full=True)):
                    print(f"  {'ok    ' if finding.holds else 'MISSED'} {finding.text}", flush=True)
                    all_hold &= bool(finding.holds)
        return all_hold

    sys.exit(0 if on_sandbox(run) else 1)
