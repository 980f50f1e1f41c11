"""Outages and floods on the real servers, with several worker processes. The simulators' logs are the judge.

The tests run each drill small and hold it to what does not depend on speed.
"""

import os
import subprocess
import sys
import time
from collections import Counter
from itertools import groupby, pairwise

from tests.harness import Simulator, eventually, free_port

from .drill import Drill, Finding, run_drills
from .flow import start
from .stage import percentile


async def sendgrid_is_down(drill: Drill) -> list[Finding]:
    """SendGrid answers 503 for 60 s"""
    shop, open_for, outage = drill.shop, drill.size(10, 1), drill.size(60, 4)
    if not drill.full:
        shop.configure(
            providers={"sendgrid": {"breaker": {"open_for": "1s"}}},
            priorities={"transactional": {"retry": ["0s", *["1s"] * 4]}},
        )
    await drill.open()
    await drill.start_workers()
    load = dict.fromkeys(("email", "sms", "push"), int(drill.size(100, 40)))
    await drill.steady(drill.size(6, 1), **load)
    await shop.simulator.behave("sendgrid", status=503)
    began = time.time()
    await drill.steady(outage, **load)
    others_done = await eventually(lambda: not shop.count("channel <> 'email' AND delivery_state <> 'sent'"))
    ended = time.time()
    await shop.simulator.heal()
    await shop.settled(drill.emitted.total(), within=240)
    opened = drill.logged("breaker_opened")[0]
    calls = await shop.simulator.calls("sendgrid")
    late = sum(opened + 1 < call["at"] < ended for call in calls)
    accepted = Counter(call["text"] for call in calls if call["accepted"])
    return [
        Finding(
            f"{late} calls from 1 s after the breaker opened, all probes", late <= (ended - opened) / open_for
        ),
        Finding("every text and push went during the outage", others_done),
        await drill.keeps_pace("twilio", "sms", began, ended),
        await drill.keeps_pace("fcm", "push", began, ended),
        Finding(
            f"{len(accepted):,} of {drill.emitted['email']:,} emails accepted, each once",
            list(accepted.values()) == [1] * drill.emitted["email"],
        ),
    ]


async def apns_hangs(drill: Drill) -> list[Finding]:
    """APNs hangs"""
    shop = drill.shop
    if not drill.full:  # so that a small load fills the slots and the prefetch, and no call times out
        shop.configure(worker={"concurrency": 10, "prefetch": 8}, providers={"apns": {"timeout": "120s"}})
    await drill.open()
    await drill.start_workers()
    rate = int(drill.size(400, 200))
    await drill.steady(drill.size(6, 1), push=rate)
    await shop.simulator.behave("apns", latency=300)
    began = time.time()
    await drill.steady(drill.size(30, 4), push=rate)
    await shop.simulator.reaches("fcm", drill.emitted["push"] // 2)
    waiting = drill.emitted["push"] // 2 - shop.count(
        "provider = 'apns' AND delivery_state = 'sent'", "pushes"
    )
    return [
        Finding(f"FCM has all {drill.emitted['push'] // 2:,} while {waiting:,} wait for APNs", waiting > 0),
        await drill.keeps_pace("fcm", "push", began, time.time()),
    ]


async def tokens_are_dead(drill: Drill) -> list[Finding]:
    """10,000 dead tokens"""
    shop, count = drill.shop, int(drill.size(10_000, 400))
    await drill.open()
    await drill.start_workers()
    await shop.simulator.behave("apns", status=410)
    await shop.simulator.behave("fcm", status=404, reason="UNREGISTERED")
    await drill.emit("push", count)
    await shop.settled(count, within=240)
    retired, calls = shop.count("state = 'retired'", "devices"), len(await shop.simulator.calls())
    return [
        Finding("no breaker opened", not drill.logged("breaker_opened")),
        Finding(f"{retired:,} tokens retired in {calls:,} calls", retired == calls == count),
    ]


async def _critical_passes(
    drill: Drill, kind: str, count: int, seconds: float, limit: float
) -> list[Finding]:
    shop = drill.shop
    await drill.open()
    await drill.emit(kind, count)
    await shop.routed(count, within=300)
    await drill.start_workers()
    await shop.simulator.reaches("sendgrid", 1)
    await drill.steady(seconds, critical=20)
    await drill.criticals_sent()
    waiting = count - shop.count("priority <> 'critical' AND delivery_state = 'sent'")
    p99 = percentile(await drill.latencies("sendgrid", "critical"), 99)
    return [
        Finding(
            f"all {drill.emitted['critical']} critical messages went, with {waiting:,} still waiting",
            waiting > 0,
        ),
        Finding(f"critical p99 {p99 * 1000:.0f} ms, against {limit * 1000:.0f} ms", p99 < limit, True),
    ]


async def marketing_fills_the_quota(drill: Drill) -> list[Finding]:
    """200,000 marketing messages wait and the quota is full"""
    quota = int(drill.size(500, 200))
    drill.shop.configure(providers={"sendgrid": {"quota": f"{quota}/s"}})
    await drill.shop.simulator.behave("sendgrid", latency=0.05)
    findings = await _critical_passes(drill, "bulk", int(drill.size(200_000, 5000)), drill.size(30, 3), 0.25)
    times = [call["at"] for call in await drill.shop.simulator.calls() if call["text"].startswith("bulk")]
    rate = (len(times) - 1) / (times[-1] - times[0])
    return [
        *findings,
        Finding(f"marketing used {rate / quota:.0%} of the quota, against 70%", rate <= 0.75 * quota),
    ]


async def transactional_backs_up(drill: Drill) -> list[Finding]:
    """100,000 transactional messages wait"""
    if not drill.full:
        drill.shop.configure(worker={"concurrency": 10, "prefetch": 4})
    await drill.shop.simulator.behave("sendgrid", latency=0.05)
    return await _critical_passes(drill, "email", int(drill.size(100_000, 8000)), drill.size(20, 2), 1)


async def the_router_is_behind(drill: Drill) -> list[Finding]:
    """200,000 marketing events wait in Kafka"""
    shop, count = drill.shop, int(drill.size(200_000, 3000))
    shop.configure(providers={"sendgrid": {"quota": "500/s"}})
    await drill.open()
    await drill.start_workers()
    await shop.terminate(drill.router)
    await drill.emit("bulk", count)
    await start(shop, "router")
    await drill.steady(drill.size(10, 1), critical=20)
    behind = count + drill.emitted["critical"] - shop.count(view="events")
    await drill.criticals_sent()
    waits = await drill.latencies("sendgrid", "critical")
    p99 = percentile(waits, 99)
    return [
        Finding(f"{len(waits)} critical messages went, each once", len(waits) == drill.emitted["critical"]),
        Finding(f"{behind:,} events were still unread", behind > 0, True),
        Finding(f"critical p99 {p99 * 1000:.0f} ms, against 250 ms", p99 < 0.25, True),
    ]


async def one_sms_provider_degrades(drill: Drill) -> list[Finding]:
    """One of two SMS providers degrades"""
    shop, port, quota, every = drill.shop, free_port(), 70, drill.size(4, 1)
    credentials = {name: value for name, value in shop.env.items() if name.startswith("TWILIO_")}
    command = [sys.executable, "-m", "postbell.sandbox.simulators", "--port", str(port)]
    shop.processes.append(subprocess.Popen(command, env={"PATH": os.environ["PATH"]} | credentials))  # noqa: ASYNC220
    twilio, other = shop.settings["providers"]["twilio"], Simulator(f"http://127.0.0.1:{port}")
    shop.configure(
        providers={"other": twilio | {"base_url": f"http://127.0.0.1:{port}", "quota": f"{quota}/s"}},
        channels={
            "sms": {
                "providers": ["twilio", "other"],
                "failover": {"every": f"{every}s", "return_after": f"{2 * every}s", "least_calls": 5},
            }
        },
        priorities={"transactional": {"retry": ["0s", *["1s"] * 9]}},
    )
    await drill.open()
    await drill.start_workers()
    channel, seen = shop.runtime.project.settings.channels["sms"], []

    async def run(steps: float, *, failing: bool, until: float | None = None) -> None:
        for _ in range(int(steps * every * 5)):
            if failing:
                await shop.simulator.behave("twilio", status=503, times=2)
            await drill.steady(0.2, sms=80)
            seen.append(
                (time.time(), (await shop.runtime.breakers.shares("sms", channel, only_read=True))["twilio"])
            )
            if seen[-1][1] == until:
                return

    async with other.session:
        await run(1, failing=False)
        await run(12, failing=True, until=20)
        await shop.simulator.heal()
        await run(20, failing=False, until=50)
        await shop.settled(drill.emitted["sms"], within=120)
        others = await other.accepted()
    steps = [next(group) for _, group in groupby(seen, key=lambda sample: sample[1])]
    shares = [round(share) for _, share in steps]
    gap = min((later[0] - earlier[0] for earlier, later in pairwise(steps[1:])), default=0)
    times = sorted(call["at"] for call in others)
    busiest = max(
        sum(start <= at < start + 1 for at in times[index : index + 2 * quota])
        for index, start in enumerate(times)
    )
    accepted = Counter(call["text"] for call in (*others, *await shop.simulator.accepted("twilio")))
    in_steps = all(abs(later - earlier) <= 10 for earlier, later in pairwise(shares))
    return [
        Finding(
            f"its share went {' → '.join(map(str, shares))}",
            in_steps and min(shares) <= 20 and shares[-1] == 50,
        ),
        Finding(f"the steps were at least {gap:.1f} s apart, with {every:g} s set", gap > every - 0.5, True),
        Finding(f"the other's busiest second had {busiest} calls, of {quota}", busiest <= quota, True),
        Finding(
            f"{len(accepted):,} texts accepted, each once",
            list(accepted.values()) == [1] * drill.emitted["sms"],
        ),
    ]


DRILLS = {
    drill.__name__: drill
    for drill in (
        sendgrid_is_down,
        apns_hangs,
        tokens_are_dead,
        marketing_fills_the_quota,
        transactional_backs_up,
        the_router_is_behind,
        one_sms_provider_degrades,
    )
}


if __name__ == "__main__":
    run_drills(DRILLS, __doc__)
