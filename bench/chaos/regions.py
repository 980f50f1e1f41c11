"""Two sandboxes and a witness. The active region's link is cut, and then the region is lost."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil

from postbell.sandbox.sandbox import USUAL, Sandbox
from tests.harness import Shop, eventually, free_port

from .judge import judge, read_trail
from .rig import Result, Rig

_SERVERS = [name for name in USUAL if name != "simulators"]
_OWN = ("POSTBELL_DATABASE_URL", "POSTBELL_REDIS_URL", "POSTBELL_AMQP_URL", "POSTBELL_KAFKA_URL")
_UNREPLICATED = 2.0
_LEASE = 4


async def lose_a_region(
    outside: dict[str, str], directory: Path, seed: int, rate: int, report: Callable[[str], None]
) -> Result:
    """`outside` has the providers and the witness. East keeps running, so only its lease can stop it."""
    with ExitStack() as stack:
        east, west = Sandbox(directory / "east"), Sandbox(directory / "west")
        stack.callback(east.down)
        stack.callback(west.down)
        in_east, _ = await asyncio.gather(*(asyncio.to_thread(one.up, only=_SERVERS) for one in (east, west)))
        in_west = await asyncio.to_thread(west.follow, east)

        def region(name: str, servers: dict[str, str]) -> dict[str, str]:
            own = {"POSTBELL_REGION": name, "POSTBELL_WITNESS_URL": outside["POSTBELL_DATABASE_URL"]}
            return outside | own | {key: servers[key] for key in _OWN}

        async with Shop(region("east", in_east), directory / "regions") as shop:
            return await _drill(Rig(shop, east, seed, 5000), region("west", in_west), rate, report)


async def _drill(rig: Rig, west: dict[str, str], rate: int, report: Callable[[str], None]) -> Result:
    shop, load = rig.shop, rig.load
    west["POSTBELL_DATABASE_URL"] = f"{west['POSTBELL_DATABASE_URL'].rpartition('/')[0]}/{shop.namespace}"
    shop.configure(regions={"lease": f"{_LEASE}s"})
    await rig.open()
    # Upstream writes to both regions' Kafka, as a mirror would.
    load.mirror = standby = shop.new_runtime(**west)
    await standby.kafka.create_topics([shop.topic, standby.project.intake_topic("critical")], 2)
    await eventually(
        lambda: standby.patiently(lambda: standby.database.value("SELECT count(*) FROM postbell.sources"))
    )
    port = free_port()
    waiting = [shop.spawn("run", "--port", str(port), **west), shop.spawn("worker", **west)]
    await eventually(lambda: all("region_standing_by" in one.log.read_text() for one in waiting))
    # Every SendGrid receipt lands in the region that is standing by.
    receipts = {"sendgrid_url": f"http://127.0.0.1:{port}/callbacks/sendgrid"}
    await shop.simulator.session.put("/_sim/receipts", json=receipts)

    async with load.steady(rate):
        await eventually(lambda: shop.count("delivery_state = 'delivered'"))
        await rig.surge()
        (link,) = shop.sql("SELECT pid FROM pg_stat_replication")
        sender = psutil.Process(link["pid"])  # a child of the PostgreSQL that we started
        sender.send_signal(signal.SIGSTOP)
        await asyncio.sleep(_UNREPLICATED)
        report(await shop.cli("region", "promote", "--yes", **west))
        await asyncio.sleep(2)

    sent_by_east = shop.sql("SELECT date_part('epoch', max(called_at)) AS at FROM audit.attempts")[0]["at"]
    with shop.reading(west["POSTBELL_DATABASE_URL"]):
        await rig.drain()
        (gap,) = shop.sql(
            "SELECT date_part('epoch', replicated_until) AS began, date_part('epoch', fenced_at) AS ended,"
            " date_part('epoch', promoted_at) AS promoted FROM audit.failovers"
        )
        recovered = shop.sql(
            "SELECT DISTINCT event_source_id FROM audit.notifications"
            " JOIN audit.changes c USING (notification_id) WHERE c.reason = 'recovered'"
        )
        trail, accepted = read_trail(shop), await rig.evidence.read()
    sender.terminate()
    sender.resume()

    # The recorded causes: `recovered` in its history, or a first call within the gap of audit.failovers.
    ids = {row["event_source_id"] for row in recovered}
    for message, entry in trail.items():
        first_call = min(rig.evidence.accepted_at.get(message, [0]))
        if message[0] in ids or gap["began"] <= first_call <= gap["ended"]:
            trail[message] = entry._replace(doubts=entry.doubts + 1)
    count = judge(load.owed, accepted, trail)
    unfenced = sum(gap["ended"] < at < gap["promoted"] for at in rig.evidence.call_times)
    in_gap = sum(gap["began"] <= at <= gap["ended"] for at in rig.evidence.call_times)
    report(
        f"East made {in_gap:,} calls in its {sent_by_east - gap['began']:.1f} unreplicated seconds, and "
        f"{unfenced} after its lease. Nothing was sent for {gap['promoted'] - sent_by_east:.1f} s."
    )
    ended = [one.log.read_text()[-2000:] for one in waiting if one.poll() is not None]
    return Result(count._replace(unwanted=count.unwanted + unfenced), 0, 0, ended)
