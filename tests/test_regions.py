"""Two regions with a database each. They share the other servers here; `make chaos` gives each its own."""

import asyncio

import pytest

from postbell.cli.serve import Roles
from postbell.sandbox.sandbox import Sandbox

from .harness import eventually, free_port, shipped


@pytest.fixture
async def east(shop):
    shop.env |= {"POSTBELL_REGION": "east", "POSTBELL_WITNESS_URL": shop._admin_url}
    shop.configure(
        regions={"lease": "1s"}, providers={name: {"timeout": "1s"} for name in shop.settings["providers"]}
    )
    await shop.open()
    return shop


@pytest.fixture
async def west(east, sandbox, tmp_path_factory):
    """The variables of a region that stands by on a streaming replica."""
    replica = Sandbox(tmp_path_factory.mktemp("west"))
    try:
        await asyncio.to_thread(replica.up, only=["postgres"])
        url = (await asyncio.to_thread(replica.follow, sandbox))["POSTBELL_DATABASE_URL"]
        yield {
            "POSTBELL_REGION": "west",
            "POSTBELL_DATABASE_URL": f"{url.rpartition('/')[0]}/{east.namespace}",
        }
    finally:
        for process in east.processes:
            process.kill()
        replica.down()


async def test_a_promoted_region_sends_what_was_unsent_and_the_old_one_is_shut_out(east, west):
    api = await east.serve_api()
    await east.start(Roles(router=True))
    await east.emit(shipped("queued-in-east"))
    await east.routed(1)
    standby = east.spawn("run", "--port", "0", **west)
    await eventually(lambda: all(said in standby.log.read_text() for said in ("consuming", "standing_by")))
    assert "This is west. In epoch 1, east is active." in await east.cli("region", "status", **west)
    assert await east.simulator.count("sendgrid") == 0  # west's worker has the message, and no lease

    assert "west is active" in await east.cli("region", "promote", "--yes", **west)
    await east.emit(shipped("after"))
    with east.reading(west["POSTBELL_DATABASE_URL"]):
        assert await east.settled(2) == [
            ("after", "email", "sent", None),
            ("queued-in-east", "email", "sent", None),
        ]
        (failover,) = east.sql("SELECT * FROM audit.failovers")
    assert (failover["epoch"], failover["region"]) == (2, "west")
    assert failover["replicated_until"] < failover["fenced_at"] < failover["promoted_at"]
    assert await east.simulator.count("sendgrid") == 2

    # An opt-out must not be taken into a database that nobody reads any more.
    await api("PATCH /api/users/1001/notification-preferences", {"email_enabled": False}, expect=503)
    assert east.count(view="events") == 1
    assert "lacks the trail of epoch 2" in await east.cli("region", "promote", "--yes", fails=True)
    assert "active already" in await east.cli("region", "promote", "--yes", fails=True, **west)


async def test_a_receipt_that_lands_in_the_standby_reaches_the_active_regions_trail(east):
    port = free_port()
    await east.start(Roles(api=("127.0.0.1", port)), POSTBELL_REGION="west")
    east.api_url = f"http://127.0.0.1:{port}"
    standby = east.client(None)
    await eventually(lambda: standby.answers("/health/ready"))
    await east.simulator.session.put(
        "/_sim/receipts", json={"sendgrid_url": f"{east.api_url}/callbacks/sendgrid"}
    )
    await east.start(Roles(router=True, worker=True))
    await east.emit(shipped("e1"))
    await eventually(lambda: east.runtime.region.left_receipts(1))
    assert not east.count(view="receipts")

    await east.start(Roles(scheduler=True))
    await eventually(lambda: east.count("delivery_state = 'delivered'"))


async def test_a_worker_that_cannot_reach_the_witness_sends_nothing(east):
    await east.queue_without_workers(shipped("e1"))
    cut_off = east.spawn("worker", POSTBELL_WITNESS_URL=f"postgresql://127.0.0.1:{free_port()}/witness")
    await eventually(lambda: "cannot reach the witness" in cut_off.log.read_text())
    assert await east.terminate(cut_off) == 0
    assert await east.simulator.count("sendgrid") == 0

    await east.start()
    assert await east.settled(1) == [("e1", "email", "sent", None)]


async def test_a_role_does_not_start_without_knowing_its_region(east):
    assert "set POSTBELL_REGION" in await east.cli("worker", fails=True, POSTBELL_REGION="")


async def test_a_region_that_takes_over_again_does_not_send_its_old_queues(east):
    await east.queue_without_workers(shipped("e1"))
    # As after a turn of west, which sent it, and whose trail east has since been made a replica of.
    east.sql("UPDATE postbell.notifications SET state = 'sent', attempt = 2 WHERE state = 'queued'")
    east.sql("INSERT INTO postbell.failovers VALUES (2, 'west', now(), now(), now(), 'test')")
    await east.runtime.region.witness.rows(
        "UPDATE postbell_witness.leases SET region = 'west', epoch = 2, active_epoch = 2"
        " WHERE namespace = %(name)s",
        name=east.namespace,
    )
    await east.cli("region", "promote", "--yes")
    await east.start()
    await east.emit(shipped("e2"))
    await east.settled(2)
    assert [call["subject"] for call in await east.simulator.calls()] == ["Order e2 has shipped"]
