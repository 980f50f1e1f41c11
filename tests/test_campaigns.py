"""Campaigns: each member once, whatever is paused, cancelled or killed."""

import json
import time
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from postbell.cli.serve import Roles
from postbell.operations.campaigns import pace
from postbell.operations.campaigns.audience import Audience
from postbell.operations.campaigns.control import campaign_status, control_campaign
from postbell.operations.campaigns.model import Campaign, Wave, load_campaigns
from postbell.operations.campaigns.start import Plan, start_campaign
from postbell.router.router import Router
from postbell.store import timers, topics

from .harness import eventually
from .test_preferences import hours_around_now


@pytest.fixture
async def shop(shop):
    shop.configure(campaigns={"ramp": "1ms"})
    return shop


async def launch(shop, members, **keys):
    await shop.add_people(members)
    plan = Plan(name="sale", event="promo.spring", data={"title": "Sale"}, **keys)
    await start_campaign(shop.runtime, plan, Audience(f"u{n}" for n in range(members)), "test")


async def status(shop):
    return await campaign_status(shop.runtime.database, "sale")


async def until(shop, **wanted):
    async def holds():
        now = await status(shop)
        return wanted.items() <= dict(now).items() and now

    return await eventually(holds)


async def assert_each_got_one(shop, members):
    assert Counter(call["to"] for call in await shop.simulator.calls()) == {
        f"u{n}@example.com": 1 for n in range(members)
    }


async def test_a_campaign_that_is_paused_and_resumed_reaches_each_member_once(shop):
    shop.configure(worker={"concurrency": 5})
    await shop.start()
    await shop.simulator.behave("sendgrid", latency=0.25)  # so that much of it is queued at the pause
    await launch(shop, 100, rate=50)
    await shop.simulator.reaches("sendgrid", 40)
    await control_campaign(shop.runtime, "sale", "pause", "test")
    paused_at = time.time()
    await eventually(lambda: not shop.count("delivery_state = 'queued'"))
    assert max(call["at"] for call in await shop.simulator.calls()) < paused_at + 1
    assert (shop.count("reason = 'paused'") > 0, (await status(shop)).state) == (True, "paused")
    await shop.simulator.heal()
    await shop.cli("campaign", "resume", "sale")
    assert "sale is finished. 100 of 100 members reached." in await shop.cli(
        "campaign", "status", "sale", "--watch"
    )
    await assert_each_got_one(shop, 100)
    await eventually(lambda: not shop.sql("SELECT FROM postbell.campaign_members"))


@pytest.mark.parametrize("page_was_routed", [False, True])
async def test_a_crash_in_a_page_skips_nobody_and_finishes_nothing_early(shop, monkeypatch, page_was_routed):
    shop.configure(providers={"sendgrid": {"timeout": "500ms"}})
    await shop.open()
    await launch(shop, 50, rate=10_000)
    route = Router.route_arrivals

    async def die(router, arrivals):
        if page_was_routed:
            await route(router, arrivals)
        raise ConnectionAbortedError

    async def tick():
        await pace.pace_campaigns(shop.runtime, await timers.lease(shop.runtime.database, "campaign", 1, 0.5))

    with monkeypatch.context() as patched:
        patched.setattr(Router, "route_arrivals", die)
        with pytest.raises(ConnectionAbortedError):
            await eventually(tick)
    assert ((await status(shop)).state, (await status(shop)).reached) == ("running", 0)

    await shop.start(Roles(scheduler=True))
    await until(shop, reached=50, state="running", waiting_for="the last outcomes")
    await shop.start(Roles(worker=True))
    await until(shop, state="finished")
    await assert_each_got_one(shop, 50)


async def test_a_page_that_a_crash_left_unpublished_does_not_pass_for_a_backlog(shop, monkeypatch):
    shop.configure(campaigns={"backlog": "200ms"})
    await shop.open()
    await launch(shop, 50, rate=10_000)

    async def die(*_, **__):
        raise ConnectionAbortedError

    async def tick():
        await pace.pace_campaigns(shop.runtime, await timers.lease(shop.runtime.database, "campaign", 1, 0.5))

    with monkeypatch.context() as patched:
        patched.setattr("postbell.router.router.dispatch", die)
        with pytest.raises(ConnectionAbortedError):
            await eventually(tick)
    assert shop.count("delivery_state = 'queued'") > 0

    await shop.start(Roles(scheduler=True, worker=True))
    await until(shop, state="finished")
    await assert_each_got_one(shop, 50)


async def test_a_cancel_stops_what_is_queued_and_the_counts_stay_true(shop):
    await shop.start(Roles(scheduler=True))
    await launch(shop, 1000, rate=50)
    await eventually(lambda: shop.count("delivery_state = 'queued'"))
    await shop.cli("campaign", "cancel", "sale")
    await shop.start(Roles(worker=True))
    ended = await until(shop, state="cancelled")
    assert [(one.state, one.count) for one in ended.outcomes] == [("cancelled", ended.reached)]
    assert (ended.reached < 1000, await shop.simulator.calls()) == (True, [])
    assert "is cancelled" in await shop.cli("campaign", "resume", "sale", fails=True)


async def test_a_campaign_waits_while_its_queue_is_backed_up(shop):
    shop.configure(campaigns={"backlog": "500ms"})
    await shop.start(Roles(scheduler=True))
    await launch(shop, 400, rate=200)
    assert (await until(shop, waiting_for="its queue to drain")).reached < 400
    await shop.start(Roles(worker=True))
    await until(shop, state="finished")
    await assert_each_got_one(shop, 400)


async def test_a_dry_run_foretells_the_outcomes_and_the_cost_and_stores_nothing(shop):
    shop.configure(channels={"sms": {"prices": {"default": 0.5}}}, profile_wait="1s")
    shop.template(
        "offer", email={"subject": "s", "text": "{{ data.title }}"}, sms={"text": "{{ data.title }}"}
    )
    shop.add_rule(
        "offer", "offer", channels=["email", "sms"], template="offer", when="recipient.name != 'User 0'"
    )
    shop.add_rule(
        "again", "offer", template="offer", when="recipient.name != 'User 0'"
    )  # its channel is taken
    shop.add_rule("tell", "offer", template="offer", to="'1001'")  # it has an audience of its own
    await shop.start()
    await shop.add_people(1)
    await shop.choose("1002", sms_enabled=False)
    shop.write("who.csv", "Spring list\n\nUser ID;Note\n1001;\n1002;\n1002;twice\n1003;\nu0;\nghost;\n")
    start = (
        "campaign",
        "start",
        "sale",
        "--audience",
        "who.csv",
        "--event",
        "offer",
        "--data",
        json.dumps({"title": "x" * 200}),
    )
    printed = await shop.cli(*start, "--rate", "0.5", "--dry-run")
    assert "It would reach 3 of 5 members, in about 0:00:10." in printed
    assert "2 segments, costing 1.00" in printed
    assert (await load_campaigns(shop.runtime.database), shop.count(view="events")) == ([], 0)

    api = await shop.serve_api()
    plan = {
        "name": "sale",
        "event": "offer",
        "data": {"title": "x"},
        "audience": {"recipients": [1001, 1002, 1003, "u0", "ghost"]},
    }
    foretold = (await api("POST /api/campaign-forecasts", plan))["outcomes"]
    await shop.cli(*start)
    await until(shop, state="finished")
    happened = (await api("GET /api/campaigns/sale"))["outcomes"]
    assert sorted(map(str, happened)) == sorted(str(one).replace("queued", "sent") for one in foretold)
    assert {row["priority"] for row in shop.notifications()} == {"marketing"}
    assert "already a campaign" in await shop.cli(*start, fails=True)


async def test_the_audience_is_a_snapshot_of_a_topic_or_a_filter_and_is_read_from_the_replica(shop):
    await shop.open()
    await shop.add_people(4)
    await topics.subscribe(shop.runtime.database, "fans", ["u0", "u1"])
    shop.sql("""UPDATE postbell.recipients SET attributes = '{"age": 30}' WHERE id IN ('u2', 'u3')""")
    api = await shop.serve_api()
    plan = {"event": "promo.x", "data": {"title": "x"}}
    assert (
        await api("POST /api/campaigns", plan | {"name": "a", "audience": {"topic": "fans"}}, expect=201)
    )["members"] == 2
    await topics.subscribe(shop.runtime.database, "fans", ["1001"])
    start = (
        "campaign",
        "start",
        "b",
        "--event",
        "promo.x",
        "--data",
        '{"title": "x"}',
        "--filter",
        "recipient.age > 18",
    )
    empty = shop.env["POSTBELL_DATABASE_URL"].replace(shop.namespace, "postgres")
    await shop.cli(*start, POSTBELL_REPLICA_URL=empty, fails=True)  # it has no recipients table
    printed = await shop.cli(*start, POSTBELL_REPLICA_URL=shop.env["POSTBELL_DATABASE_URL"])
    assert ("with 2 members" in printed, "Left out 6 recipients" in printed) == (True, True)
    await shop.start()
    await shop.settled(4)
    await assert_each_got_one(shop, 4)
    for wrong in (
        {"event": "nothing"},
        {"audience": {"filter": "recipient.("}},
        {"audience": {"topic": "nobody"}},
    ):
        await api(
            "POST /api/campaigns", plan | {"name": "c", "audience": {"topic": "fans"}} | wrong, expect=422
        )


async def test_each_zones_wave_waits_out_its_own_quiet_hours(shop):
    shop.configure(priorities={"marketing": {"quiet_hours": hours_around_now(-60, 60)}})
    await shop.start()
    await shop.add_people(3)
    shop.sql("UPDATE postbell.recipients SET timezone = 'Asia/Tokyo' WHERE id = 'u0'")
    await launch(shop, 3)
    await until(shop, reached=1, waiting_for="the local time of its next wave")
    await shop.settled(1)
    await assert_each_got_one(shop, 1)


async def test_a_local_start_time_makes_a_wave_for_each_zone(shop):
    await shop.open()
    plan = Plan(name="sale", event="promo.x", at="10:00")
    campaign = await start_campaign(shop.runtime, plan, Audience(["1001", "1003"]), "test")
    local = {
        f"{datetime.fromtimestamp(wave.starts_at, ZoneInfo(wave.zone)):%H:%M} {wave.zone}"
        for wave in campaign.waves
    }
    assert local == {"10:00 America/New_York", "10:00 Asia/Kolkata"}


@pytest.mark.parametrize(
    ("event", "start", "members", "seconds"),
    [
        ("promo.x", "12:05", 3000, 60),
        ("promo.x", "12:05", 750, 30),
        ("promo.x", "12:14", 9000, 120),
        ("courier.near", "12:14", 3000, 240),
    ],
)
async def test_the_pace_ramps_over_a_minute_and_keeps_fcm_clear_of_the_quarter_hour(
    shop, event, start, members, seconds
):
    shop.configure(campaigns={"ramp": "60s"})
    campaign = Campaign(1, "sale", event, 100, [Wave("UTC", None, members)])
    now = datetime.fromisoformat(f"2027-01-04T{start}Z").timestamp()
    assert pace.estimate_duration(shop.new_runtime().project, campaign, now) == pytest.approx(
        seconds, abs=0.5
    )


async def test_a_running_campaign_follows_its_ramp(shop):
    shop.configure(campaigns={"ramp": "3s"})
    await shop.start()
    await launch(shop, 300, rate=200)
    await until(shop, state="finished")
    began = shop.sql("SELECT created_at FROM audit.campaigns")[0]["created_at"]  # a first page may come late
    times = sorted(row["created_at"] for row in shop.notifications())
    assert sum(at - began < timedelta(seconds=1) for at in times) < 100
    assert times[-1] - began > timedelta(seconds=2.5)
