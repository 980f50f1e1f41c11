"""Breakers, quotas, failover and the guards on what text messages cost."""

import asyncio
import itertools
import json
import time
from collections import Counter

import pytest

from postbell.config.settings import Channel, ProviderSettings
from postbell.operations.devices import register_device
from postbell.schema.device import Registration
from postbell.store.breakers import Route, Tally

from .harness import eventually, note, shipped

ANY, US, GB = Route("", "t"), Route("US", "t"), Route("GB", "t")
URGENT, PRIORITY, BULK = range(3)


def settings(**keys):
    return ProviderSettings(kind="x", **keys)


@pytest.fixture
def breakers(shop):
    return shop.new_runtime().breakers


async def allowed(breakers, provider, rank=PRIORITY, wanted=1000, route=ANY, name="p"):
    return (await breakers.admit(name, provider, rank, {route: wanted})).gates[route].allowed


async def test_one_country_opens_only_its_own_route_and_several_open_the_provider(breakers):
    provider = settings()
    await breakers.report("p", provider, {GB: Tally(failed=500)})
    assert [await allowed(breakers, provider, route=route) for route in (US, GB)] == [1000, 0]
    await breakers.report("p", provider, {Route(country, "t"): Tally(failed=10) for country in ("FR", "DE")})
    assert await allowed(breakers, provider, route=US) == 0


async def test_half_open_is_one_probe_a_rank_for_all_workers_and_closing_starts_a_ramp(shop, breakers):
    provider = settings(breaker={"open_for": "1s", "ramp_doubles_every": "200ms"})
    await breakers.report("p", provider, {ANY: Tally(failed=20)})
    await breakers.report(
        "p", provider, {ANY: Tally(succeeded=50)}
    )  # calls from before it opened prove nothing
    workers = [shop.new_runtime().breakers for _ in range(5)]

    async def probes():
        return sum(await asyncio.gather(*(allowed(worker, provider, BULK) for worker in workers)))

    assert await eventually(probes) == 1
    assert await allowed(breakers, provider, URGENT) == 1
    await breakers.report("p", provider, {ANY: Tally(succeeded=1, probe_succeeded=True)})
    assert 0 < await allowed(breakers, provider, URGENT) < 500
    assert await allowed(breakers, provider, BULK) == 0  # the most urgent first

    async def ramp_is_over():
        return await allowed(breakers, provider, BULK) == 1000

    await eventually(ramp_is_over)


async def test_a_quota_keeps_shares_that_the_less_urgent_cannot_touch(shop):
    provider = settings(quota="100/hour")
    workers = [shop.new_runtime().breakers for _ in range(4)]
    taken = [
        sum(await asyncio.gather(*(allowed(one, provider, rank, 30) for one in workers)))
        for rank in (BULK, PRIORITY, URGENT)
    ]
    assert taken == [70, 20, 10]


async def test_a_429_halves_the_rate_once_honours_retry_after_and_then_it_recovers(breakers):
    provider = settings(quota={"rate": "400/s", "recovery_doubles_every": "500ms"})
    began = time.time()
    for _ in range(3):
        await breakers.report("p", provider, {ANY: Tally()}, throttled_for=1.5)
    assert (await breakers.inspect("p")).throttled_to == 200
    assert 200 <= await eventually(lambda: allowed(breakers, provider, URGENT)) <= 400
    assert time.time() >= began + 1.5

    async def recovered():
        return ((await breakers.inspect("p")).throttled_to or 400) >= 400

    await eventually(recovered)


def two(**failover):
    return Channel(providers=["a", "b"], failover={"every": "400ms", "return_after": "1s"} | failover)


async def test_errors_move_ten_points_at_a_time_but_none_when_all_are_sick_and_they_drift_back(breakers):
    channel, provider = two(every="1h"), settings()

    async def fail(name):
        await breakers.report(name, provider, {ANY: Tally(succeeded=8, failed=2)}, failover=channel.failover)

    await fail("a")
    assert [await breakers.shares("once", channel) for _ in range(3)] == [{"a": 40, "b": 60}] * 3
    await fail("b")
    assert await breakers.shares("all sick", channel) == {"a": 50, "b": 50}

    channel, seen = two(), []

    async def reaches(share, failing):
        if failing:
            await breakers.report(
                "c", provider, {ANY: Tally(succeeded=8, failed=2)}, failover=channel.failover
            )
        seen.append(
            (await breakers.shares("steps", channel.model_copy(update={"providers": ["c", "d"]})))["c"]
        )
        return seen[-1] == share

    await eventually(lambda: reaches(5, True))
    await eventually(lambda: reaches(50, False))
    assert [share for share, _ in itertools.groupby(seen)] == [40, 30, 20, 10, 5, 15, 25, 35, 45, 50]


@pytest.mark.parametrize(
    ("prompt", "share", "is_open"), [(None, 50, False), (75, 50, False), (65, 40, False), (5, 40, True)]
)
async def test_late_receipts_move_traffic_and_nearly_all_late_open_the_breaker(
    breakers, prompt, share, is_open
):
    channel, five_minutes_ago = Channel(providers=["a", "b"]), time.time() - 330
    await breakers.report(
        "a",
        settings(),
        {},
        failover=channel.failover,
        accepted_at=[five_minutes_ago] * 100 + [time.time()] * 500,
    )
    if prompt:
        await breakers.report_prompt("a", channel.failover, [five_minutes_ago] * prompt)
    assert (await breakers.shares("sms", channel))["a"] == share
    assert (await breakers.inspect("a")).is_open == is_open


async def test_traffic_is_split_and_with_a_breaker_open_urgent_moves_at_once_while_bulk_waits(shop):
    shop.configure(
        channels={"email": {"providers": ["sendgrid", "smtp"], "weights": {"sendgrid": 3, "smtp": 1}}}
    )
    await shop.start()
    await shop.add_people(200)
    await shop.emit(*(shipped(f"a{n}", user=f"u{n}") for n in range(200)))
    await shop.settled(200)
    assert 20 < await shop.simulator.count("smtp") < 80

    assert "forced open" in await shop.cli("breaker", "open", "sendgrid")
    await shop.simulator.reset()
    await shop.emit(
        *(
            event
            for n in range(50)
            for event in (shipped(f"b{n}", user=f"u{n}"), note(f"c{n}", f"u{n}", "promo.x"))
        )
    )
    await eventually(lambda: shop.count("event_source_id LIKE 'b%' AND provider = 'smtp'") == 50)
    await eventually(lambda: shop.count("priority = 'marketing' AND reason = 'breaker_open'") > 15)
    assert await shop.simulator.count("sendgrid") == 0
    assert shop.count("priority <> 'marketing' AND reason = 'breaker_open'") == 0

    api = await shop.serve_api()
    assert (await api("PUT /api/providers/sendgrid/breaker", {"state": "auto"}))[0]["breaker"] == "closed"
    shop.fire_timers("send")
    assert {fate[2] for fate in await shop.settled(300)} == {"sent"}
    assert shop.count(view="attempts") == 300  # being held used none


async def test_a_breaker_that_is_forced_closed_stays_so(breakers):
    await breakers.report("p", settings(), {GB: Tally(failed=99)})
    await breakers.inspect("p", "closed")
    await breakers.report("p", settings(), {GB: Tally(failed=99), ANY: Tally(failed=99)})
    assert await allowed(breakers, settings(), route=GB) == 1000


async def test_bad_credentials_hold_the_messages_use_no_attempt_and_raise_an_alert(shop):
    shop.configure(
        priorities={"transactional": {"retry": []}}, providers={"sendgrid": {"breaker": {"open_for": "1s"}}}
    )
    await shop.open()
    await shop.emit(*(shipped(str(n)) for n in range(10)))
    wrong = shop.spawn("run", "--port", "0", SENDGRID_API_KEY="SG.wrong")
    await eventually(lambda: shop.count("reason = 'breaker_open'"))
    assert "credentials or settings" in await shop.cli("status")
    await shop.terminate(wrong)
    assert any(
        json.loads(line)["event"] == "provider_misconfigured" for line in wrong.log.read_text().splitlines()
    )
    await shop.start()
    assert {fate[2] for fate in await shop.settled(10)} == {"sent"}


async def test_apns_closing_every_connection_opens_its_breaker_while_email_flows(shop):
    shop.configure(providers={"apns": {"breaker": {"failures": 5}}})
    shop.add_rule("push", "near", channels=["push"], template="courier_near")
    await shop.start()
    await register_device(shop.runtime, "1001", Registration(token="a" * 64, provider="apns"))
    await shop.simulator.behave("apns", drop=True)
    await shop.emit(*(note(str(n), kind="near", order_id=1, stops=1) for n in range(10)))

    async def is_open():
        return (await shop.runtime.breakers.inspect("apns")).is_open

    await eventually(is_open)
    await shop.emit(shipped("mail"))
    await eventually(lambda: shop.count("channel = 'email' AND delivery_state = 'sent'"))
    await eventually(lambda: shop.count("delivery_state IN ('retrying', 'scheduled')", "pushes") == 10)
    assert await shop.simulator.count("apns") <= 20


async def test_a_backlog_behind_a_full_quota_moves_to_timers_so_that_critical_gets_in(shop):
    shop.configure(
        providers={"sendgrid": {"quota": "20/hour"}},
        worker={"prefetch": 2},
        channels={"email": {"limits": {"transactional": []}}},
    )
    shop.add_rule("alarm", "alarm", priority="critical")
    await shop.queue_without_workers(*(shipped(str(n)) for n in range(600)))
    await shop.start()
    await eventually(lambda: shop.count("reason = 'provider_busy'") > 500)
    await shop.emit(note("alarm", kind="alarm"))
    await eventually(lambda: shop.count("priority = 'critical' AND delivery_state = 'sent'"))
    assert await shop.simulator.count("sendgrid") == 19


def code(event_id, phone, **fields):
    return {
        "id": event_id,
        "type": "auth.login_code",
        "recipient": {"phone": phone},
        "data": {"code": "1"},
    } | fields


async def test_cost_is_in_the_trail_and_a_spent_budget_holds_all_but_its_reserve(shop):
    sms = {"prices": {"default": 1, "GB": 0.25}, "budget": ["5/hour", "100/day"], "budget_reserve": 0.4}
    shop.configure(channels={"sms": sms}, priorities={"transactional": {"retry": ["300ms"] * 2}})
    await shop.start()
    await shop.simulator.behave("twilio", status=503, times=2)  # what is not sent costs nothing
    await shop.emit(shipped("long", channels=["sms"], data={"order_id": "x" * 200}))
    await shop.settled(1)
    await shop.emit(*(shipped(f"more{n}", channels=["sms"]) for n in range(2)))
    await shop.waiting("over_budget", 1)
    await shop.emit(code("code", "+447400123456"))
    await eventually(lambda: shop.count("delivery_state = 'sent'") == 3)
    costs = shop.sql(
        "SELECT country, segments, cost::float FROM audit.attempts WHERE cost IS NOT NULL ORDER BY cost"
    )
    assert [tuple(row.values()) for row in costs] == [("GB", 1, 0.25), ("US", 1, 1), ("US", 2, 2)]
    status = json.loads(await shop.cli("status", "--json"))
    assert [row["spent"] for row in status["budgets"]] == [3.25, 3.25]


async def test_one_number_is_limited_across_the_accounts_that_share_it(shop):
    shop.configure(
        channels={"sms": {"per_number": "2/hour"}}, priorities={"transactional": {"over_limit": "suppress"}}
    )
    await shop.start()
    await shop.add_people(3)
    shop.sql("UPDATE postbell.recipients SET phone = '+12025550100'")
    await shop.emit(*(shipped(str(n), user=f"u{n}", channels=["sms"]) for n in range(3)))
    assert Counter(fate[3] for fate in await shop.settled(3)) == {None: 2, "rate_limited": 1}


async def test_a_burst_to_adjacent_numbers_is_blocked_and_unused_codes_show_by_prefix(shop):
    shop.configure(channels={"sms": {"verified_event": "auth.verified"}})
    await shop.start()
    burst = [code(f"a{n:02}", f"+4474001230{n:02}") for n in range(30)]
    await shop.emit(
        *burst, code("again", "+447400123000"), code("elsewhere", "+12025550150", correlation_id="c")
    )
    assert Counter(fate[3] for fate in await shop.settled(32)) == {None: 22, "adjacent_numbers": 10}
    assert shop.count("detail = 'over the limit for +447400123xxx of 20/1h'") == 10

    own = {"type": "auth.login_code", "user_id": "1001", "data": {"code": "1"}}
    verified = {"type": "auth.verified"}
    for age, event in (
        (30, own),
        (20, own),
        (10, verified | {"user_id": "1001"}),
        (0, verified | {"correlation_id": "c"}),
    ):
        await shop.emit_at(time.time() - age, event)
    await shop.settled(36)
    usage = json.loads(await shop.cli("sms-usage", "--json"))
    assert [(row["country"], row["prefix"], row["codes"], row["share_used"]) for row in usage] == [
        ("GB", "+4474", 21, 0),
        ("US", "+1202", 3, 0.667),
    ]
