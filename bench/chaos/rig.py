"""Two routers, two schedulers and three workers under load, restarted when they are killed."""

import asyncio
import random
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from postbell.sandbox.sandbox import Sandbox
from tests.harness import Shop, eventually

from .judge import Count, Evidence, judge, read_trail
from .load import Load, add_rules

LATENCY = 0.2  # of every provider, so that a fault finds many calls in flight
TIMEOUT = 3
LEASE = 3 * TIMEOUT
POLL_INTERVAL = 40
_PROVIDERS = ("sendgrid", "twilio", "apns", "fcm")
_ROLES = ("router", "router", "scheduler", "scheduler", "worker", "worker", "worker")
_READY = {"router": "partitions_assigned", "scheduler": "scheduler_started", "worker": "consuming"}
_SABOTEUR = (sys.executable, "-m", "bench.chaos.saboteur")
_STUCK_AFTER = 45  # without any progress; the sweeper would come only after five minutes
_RECORDED_WITHIN = 0.3  # after its answer, a call is in flight until the ledger has the outcome


@dataclass
class Member:
    role: str
    process: subprocess.Popen
    is_kept_up: bool = True


class Result(NamedTuple):
    count: Count
    in_doubt: int  # calls that were recorded with an unknown outcome
    in_flight: int
    crashed: list[str]  # the logs of processes that ended by themselves

    @property
    def holds(self) -> bool:
        return self.count.keeps_the_promises and self.in_doubt <= self.in_flight and not self.crashed


def configure(shop: Shop) -> None:
    """Shorter waits than the defaults, and fewer slots, so that a burst leaves a backlog at every stage."""
    add_rules(shop)
    retry = {"retry": ["0s", *["2s"] * 9]}
    shop.configure(
        providers={name: {"timeout": f"{TIMEOUT}s", "breaker": {"open_for": "2s"}} for name in _PROVIDERS},
        priorities=dict.fromkeys(("critical", "transactional", "marketing"), retry),
        router={"session_timeout": "6s", "poll_interval": f"{POLL_INTERVAL}s", "batch": 100},
        worker={"concurrency": 25, "prefetch": 10},
    )


def spawn_sabotaged(shop: Shop, orders: list[str], *arguments: str) -> subprocess.Popen:
    root = str(Path(__file__).parents[2])
    return shop.spawn(*arguments, program=_SABOTEUR, SABOTAGE=",".join(orders), PYTHONPATH=root)


class Rig:
    def __init__(self, shop: Shop, sandbox: Sandbox, seed: int, people: int) -> None:
        self.shop = shop
        self.sandbox = sandbox
        self.random = random.Random(seed)
        self.load = Load(shop, people, seed)
        self.evidence = Evidence(shop)
        self.members: list[Member] = []
        self.sabotage: list[str] = []  # for every process that starts from now on
        self.burst = 600
        self.struck_at: list[float] = []
        self._crashed: list[str] = []
        self._counted, self._in_doubt = Count(), 0

    async def open(self) -> None:
        configure(self.shop)
        await self.shop.open()
        await self.load.open()
        for provider in _PROVIDERS:
            await self.shop.simulator.behave(provider, latency=LATENCY)
        await self.start_roles()

    async def start_roles(self) -> None:
        self.members = [Member(role, self._spawn(role)) for role in _ROLES]
        await self.ready()

    async def ready(self) -> None:
        await eventually(
            lambda: all(_READY[one.role] in one.process.log.read_text() for one in self.members), 90
        )

    def of(self, role: str) -> list[Member]:
        return [one for one in self.members if one.role == role]

    def pick(self, role: str) -> Member:
        return self.random.choice(self.of(role))

    async def stop(self, member: Member) -> None:
        member.is_kept_up = False
        if await self.shop.terminate(member.process) != 0:
            self._crashed.append(member.process.log.read_text()[-2000:])

    async def start(self, member: Member, *sabotage: str) -> subprocess.Popen:
        process = member.process = self._spawn(member.role, *sabotage)
        member.is_kept_up = True
        await eventually(lambda: _READY[member.role] in process.log.read_text() or process.poll(), 90)
        return process

    async def restart(self, member: Member, *sabotage: str) -> subprocess.Popen:
        await self.stop(member)
        return await self.start(member, *sabotage)

    async def surge(self) -> None:
        """A burst, and a seeded moment within it."""
        await self.load.emit(self.burst)
        await asyncio.sleep(self.random.uniform(0.1, 1))

    def strike(self) -> None:
        self.struck_at.append(time.time())

    async def play(self, fault: Callable[["Rig"], Awaitable[None]], rate: int) -> Result:
        """One fault under steady load. What it did to earlier rounds' messages counts too."""
        self.struck_at, self._crashed = [], []
        supervisor = asyncio.create_task(self._supervise())
        try:
            async with self.load.steady(rate):
                await fault(self)
                await asyncio.sleep(1)
            await self.drain()
        finally:
            supervisor.cancel()
        total = judge(self.load.owed, await self.evidence.read(), read_trail(self.shop))
        in_doubt = self.shop.count("outcome = 'unknown'", "attempts")
        in_flight = self.evidence.in_flight(self.struck_at, LATENCY + _RECORDED_WITHIN)
        result = Result(total.since(self._counted), in_doubt - self._in_doubt, in_flight, self._crashed)
        self._counted, self._in_doubt = total, in_doubt
        return result

    async def drain(self) -> None:
        """Wait until nothing is unfinished, or nothing has moved for a long time."""
        self.shop.reconnect()
        before, moved_at = None, time.monotonic()
        while time.monotonic() - moved_at < _STUCK_AFTER:
            (now,) = self.shop.sql(
                "SELECT (SELECT count(*) FROM postbell.events WHERE source_id LIKE 'ev%') AS events,"
                " (SELECT count(*) FROM postbell.timers WHERE kind = 'page') +"
                " (SELECT count(*) FROM postbell.notifications"
                "  WHERE state = 'queued' OR state IN ('scheduled', 'retrying')) AS unfinished"
            )
            if now == {"events": len(self.load.events), "unfinished": 0}:
                return
            if now != before:
                before, moved_at = now, time.monotonic()
            await asyncio.sleep(0.3)

    async def _supervise(self) -> None:
        while True:
            for member in self.members:
                if member.is_kept_up and (code := member.process.poll()) is not None:
                    if code != -signal.SIGKILL:
                        self._crashed.append(member.process.log.read_text()[-2000:])
                    self.strike()
                    member.process = self._spawn(member.role)
            await asyncio.sleep(0.02)

    def _spawn(self, role: str, *sabotage: str) -> subprocess.Popen:
        orders = [*self.sabotage, *sabotage]
        return spawn_sabotaged(self.shop, orders, role) if orders else self.shop.spawn(role)
