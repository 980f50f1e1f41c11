"""The large runs: a campaign through a pause and two crashes, a snapshot's memory, and 10,000 sockets."""

import asyncio
import gc
import json
import os
import subprocess
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import psutil

from postbell.operations.campaigns.control import control_campaign
from postbell.operations.campaigns.model import load_campaigns
from postbell.operations.keys import create_key
from tests.harness import POSTBELL, eventually, free_port

from .drill import Drill, Finding, run_drills
from .stage import percentile


def write_audience(drill: Drill, members: int) -> list[str]:
    """Returns the command that starts a campaign to it."""
    with (drill.shop.directory / "audience.csv").open("w") as file:
        file.write("id\n")
        file.writelines(f"u{n}\n" for n in range(members))
    data = json.dumps({"kind": "bulk", "at": 0})
    return [
        "campaign",
        "start",
        f"to-{members}",
        "--audience",
        "audience.csv",
        "--event",
        "bulk",
        "--data",
        data,
    ]


async def campaign(drill: Drill) -> list[Finding]:
    """A campaign to 200,000, paused once, with its scheduler killed twice"""
    shop, members = drill.shop, 200_000
    drill.people, drill.has_devices = members, False
    await drill.open()
    await drill.start_workers(2)
    await shop.simulator.behave("sendgrid", latency=0.05)
    await shop.cli(*write_audience(drill, members), "--rate", "1000")
    name, started = f"to-{members}", time.monotonic()

    async def pause() -> None:
        await control_campaign(shop.runtime, name, "pause", "bench")
        await drill.steady(3, critical=20)
        await control_campaign(shop.runtime, name, "resume", "bench")

    async def kill() -> None:
        drill.scheduler.kill()
        drill.scheduler = shop.spawn("scheduler")

    troubles = [(0.25, kill), (0.5, pause), (0.75, kill)]
    while not (now := (await load_campaigns(shop.runtime.database, name))[0]).has_ended:
        if time.monotonic() - started > 900:
            return [Finding("it did not finish in 15 minutes", False)]
        if troubles and sum(wave.reached for wave in now.waves) > troubles[0][0] * members:
            await troubles.pop(0)[1]()
        await drill.steady(1, critical=20)
    took = time.monotonic() - started
    received = Counter(call["to"] for call in await shop.simulator.calls() if call["text"].startswith("bulk"))
    p99 = percentile(await drill.latencies("sendgrid", "critical"), 99)
    return [
        Finding(
            f"{len(received):,} reached, each once, in {took:.0f} s", list(received.values()) == [1] * members
        ),
        Finding(f"critical p99 {p99 * 1000:.0f} ms, against 250 ms", p99 < 0.25, True),
    ]


async def snapshot(drill: Drill) -> list[Finding]:
    """Snapshots of 200,000 and 2,000,000 rows"""
    shop = drill.shop
    await shop.open()

    def store(members: int) -> tuple[float, float]:
        command = [POSTBELL, *write_audience(drill, members)]
        started = time.monotonic()
        process = subprocess.Popen(
            command, env=os.environ | shop.env, cwd=shop.directory, stdout=subprocess.DEVNULL
        )
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            raise SystemExit("The campaign was not stored.")
        return peak / 2**20, time.monotonic() - started

    peaks = [await asyncio.to_thread(store, members) for members in (200_000, 2_000_000)]
    text = " and ".join(f"{megabytes:.0f} MB in {seconds:.0f} s" for megabytes, seconds in peaks)
    return [Finding(text, peaks[1][0] <= peaks[0][0] * 1.02)]


async def sockets(drill: Drill) -> list[Finding]:
    """10,000 sockets on one gateway, and 500 messages a second"""
    shop, count, port = drill.shop, 10_000, free_port()
    shop.template("live", in_app={"title": "{{ data.at }}"})
    shop.add_rule("live", "live", channels=["in_app"], template="live")
    drill.people, drill.has_devices = count, False
    await drill.open()
    await drill.start_workers(1)
    gateway = shop.spawn("api", "--port", str(port))
    await eventually(lambda: "listening" in gateway.log.read_text())
    key = await create_key(shop.runtime.database, "bench", ["inbox"])
    latencies, in_order, connected = [], [], []

    async def client(session: aiohttp.ClientSession, number: int) -> None:
        await asyncio.sleep(number / 400)  # within the gateway's rate of admission
        async with session.post(
            f"/api/recipients/u{number}/inbox-token", headers={"Authorization": f"Bearer {key}"}
        ) as reply:
            token = (await reply.json())["token"]
        for _ in range(10):
            with suppress(aiohttp.WSServerHandshakeError):
                socket = await session.ws_connect("/inbox/socket", params={"token": token, "after": 0})
                break
            await asyncio.sleep(1)
        connected.append(socket)
        seen = 0
        async for frame in socket:
            if message := frame.json().get("message"):
                latencies.append(time.time() - float(message["content"]["title"]))
                in_order.append(message["seq"] == (seen := seen + 1))
                await socket.send_json({"ack": seen})

    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}", connector=aiohttp.TCPConnector(limit=0)
    ) as session:
        clients = [asyncio.create_task(client(session, number)) for number in range(count)]
        await eventually(lambda: len(connected) == count, within=120)
        gc.freeze()  # this process is 10,000 browsers, and its pauses are not the gateway's
        await drill.steady(40, live=500)
        await eventually(
            lambda: shop.count("delivery_state = 'delivered'") == drill.emitted["live"], within=120
        )
        memory = psutil.Process(gateway.pid).memory_info().rss / 2**20
        for task in clients:
            task.cancel()
    p99 = percentile(latencies, 99)
    return [
        Finding(
            f"{len(latencies):,} received in order and acknowledged; the gateway holds {memory:.0f} MB",
            in_order == [True] * drill.emitted["live"],
        ),
        Finding(f"p99 {p99 * 1000:.0f} ms from the event's creation, against 250 ms", p99 < 0.25, True),
    ]


if __name__ == "__main__":
    run_drills({run.__name__: run for run in (campaign, snapshot, sockets)}, __doc__)
