"""Push: a copy for each device, and the life of a token."""

import time

import pytest

from postbell.cli.serve import Roles
from postbell.operations.devices import import_devices, register_device
from postbell.operations.replay import replay
from postbell.schema.device import Registration
from postbell.schema.selection import ReplayRequest

from .harness import eventually

IOS, IPAD, ANDROID = "a" * 64, "b" * 64, "android-token"


def near(event_id, user="1001"):
    return {"id": event_id, "type": "near", "user_id": user, "data": {"order_id": event_id, "stops": 1}}


@pytest.fixture
async def shop(shop):
    shop.add_rule("push", "near", channels=["push"], template="courier_near")
    return shop


async def register(shop, *tokens, user="1001", version="1.0"):
    for token in tokens:
        platform = "android" if token == ANDROID else "ios"
        await register_device(
            shop.runtime, user, Registration(token=token, provider=platform, app_version=version)
        )


async def finished(shop, events):
    fates = await shop.settled(events)
    await eventually(
        lambda: not shop.count("delivery_state IN ('scheduled', 'queued', 'retrying')", "pushes")
    )
    return fates


async def tokens_called(shop):
    return sorted(call["to"] for call in await shop.simulator.calls())


def device_states(shop):
    return [row["state"] for row in shop.sql("SELECT state FROM postbell.devices ORDER BY token")]


async def test_every_device_is_sent_and_retried_alone_and_limits_count_the_push_once(shop):
    shop.configure(channels={"push": {"limits": {"transactional": "1/day"}}})
    shop.change_rule("push", expires_in="1h")
    await shop.start()
    await register(shop, IOS, IPAD, ANDROID)
    await shop.simulator.behave("apns", status=503, to=IPAD, times=1)
    await shop.emit(near("1"), near("nobody", "1002"))
    assert await finished(shop, 2) == [
        ("1", "push", "sent", None),
        ("nobody", "push", "suppressed", "no_address"),
    ]
    assert await tokens_called(shop) == [IOS, ANDROID, IPAD, IPAD]
    assert shop.count("delivery_state = 'sent'", "pushes") == 3
    joined = "SELECT outcome FROM audit.attempts JOIN audit.notifications USING (notification_id) ORDER BY 1"
    assert [row["outcome"] for row in shop.sql(joined)] == ["accepted"] * 3 + ["unavailable"]
    assert (await shop.cli("why", "1")).count(", apns: ") == 3


async def test_one_unregistered_token_is_retired_and_the_other_gets_one_push(shop):
    await shop.start()
    await register(shop, IOS)
    await register(shop, ANDROID, version="0.9")
    await shop.simulator.behave(
        "fcm", status=404, reason="UNREGISTERED", message="Dieses Gerät gibt es nicht"
    )
    await shop.emit(near("1"))
    assert await finished(shop, 1) == [("1", "push", "sent", None)]
    await shop.emit(near("2"))
    await finished(shop, 2)
    assert await tokens_called(shop) == [IOS, IOS, ANDROID]
    assert ["fcm", "0.9", "retired"] in [
        line.split()[:3] for line in (await shop.cli("devices", "status")).splitlines()
    ]


@pytest.mark.parametrize(("dead_since", "state"), [(3600, "live"), (0, "retired")])
async def test_apns_410_is_one_call_moves_no_breaker_and_spares_a_token_registered_since(
    shop, dead_since, state
):
    shop.configure(providers={"apns": {"breaker": {"failures": 1}}})
    await shop.start()
    await register(shop, IOS)
    await shop.simulator.behave("apns", status=410, timestamp=int((time.time() + 1 - dead_since) * 1000))
    await shop.emit(near("1"))
    assert await finished(shop, 1) == [("1", "push", "failed", "provider_refused")]
    assert (await tokens_called(shop), device_states(shop)) == ([IOS], [state])
    assert not (await shop.runtime.breakers.inspect("apns")).is_open


async def test_a_token_that_our_own_setup_may_have_broken_is_only_disabled(shop):
    await shop.start()
    await register(shop, IOS)
    await shop.simulator.behave("apns", status=400, reason="BadDeviceToken", times=1)
    await shop.emit(near("1"))
    await finished(shop, 1)
    assert device_states(shop) == ["disabled"]
    assert "Enabled 1 token" in await shop.cli("devices", "enable", "apns")
    await shop.emit(near("2"))
    assert (await finished(shop, 2))[1] == ("2", "push", "sent", None)


async def test_a_token_that_moves_to_a_new_owner_gets_none_of_the_old_ones_messages(shop):
    await shop.open()
    await register(shop, IOS)
    await shop.queue_without_workers(near("old"))
    api = await shop.serve_api()
    await api("POST /api/recipients/1002/devices", {"token": IOS.upper(), "provider": "apns"})
    await shop.start()
    await shop.emit(near("new", "1002"))
    assert await finished(shop, 2) == [
        ("new", "push", "sent", None),
        ("old", "push", "suppressed", "device_gone"),
    ]
    assert await api("GET /api/recipients/1001/devices") == []


async def test_tokens_are_refreshed_removed_imported_and_aged_out(shop):
    api = await shop.serve_api()
    await register(shop, IOS)
    await api("POST /api/recipients/1001/devices", {"token": IPAD, "provider": "ios", "replaces": IOS})
    assert device_states(shop) == ["retired", "live"]
    assert (await api("POST /api/recipients/1/devices", {"token": "x", "provider": "fax"}, expect=422))[
        "errors"
    ]

    # A file may be stale: it moves no token to another owner, and revives none.
    rows = (
        "User ID;Platform;Push Token;Last Seen\n"
        f"1002;iOS;{IOS};\n1002;iOS;{IPAD};2026-01-01\n1003;Android;{ANDROID};2020-01-01\n"
    )
    await import_devices(shop.runtime, shop.write("tokens.csv", rows))
    assert await api("GET /api/recipients/1002/devices") == []
    async with api.session.delete(f"/api/recipients/1001/devices/{IPAD}") as reply:
        assert reply.status == 204
    await shop.start(Roles(scheduler=True))
    await eventually(lambda: device_states(shop) == ["retired"] * 3)
    assert {row["reason"] for row in shop.sql("SELECT reason FROM audit.devices")} == {
        "replaced",
        "removed",
        "stale",
    }


async def test_a_push_that_fails_on_every_device_falls_back_and_a_dead_one_replays(shop):
    shop.configure(priorities={"transactional": {"retry": []}})
    shop.change_rule("push", fallback="sms")
    await shop.start()
    await register(shop, IOS, ANDROID)
    await shop.simulator.behave("apns", status=503)
    await shop.simulator.behave("fcm", status=400)
    await shop.emit(near("1"))
    assert await finished(shop, 1) == [
        ("1", "push", "dead", "attempts_exhausted"),
        ("1", "sms", "sent", None),
    ]
    await shop.simulator.reset()
    assert (await replay(shop.new_runtime(), ReplayRequest(all=True, dry_run=False))).total == 1
    assert (await finished(shop, 1))[0] == ("1", "push", "sent", None)
    assert await tokens_called(shop) == [IOS, ANDROID]


async def test_the_app_confirms_a_push_with_the_id_in_its_data(shop):
    shop.change_rule("push", fallback={"channel": "sms", "after": "1h"})
    api = await shop.serve_api()
    await shop.start()
    await register(shop, ANDROID)
    await shop.emit(near("1"))
    (call,) = await eventually(shop.simulator.calls)
    await api(f"POST /api/notifications/{call['body']['message']['data']['postbell_id']}/delivered")
    assert await finished(shop, 1) == [
        ("1", "push", "delivered", None),
        ("1", "sms", "cancelled", "not_needed"),
    ]
