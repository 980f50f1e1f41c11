"""APNs and FCM: what is sent, what the answers mean, and the traps in aioapns and pyfcm."""

import asyncio
import json
import re
import time

import pytest
from aiohttp import web

from postbell.delivery.providers.base import (
    Misconfigured,
    Refused,
    Throttled,
    Unavailable,
    Unknown,
    Unsendable,
)
from postbell.schema.receipt import Effect
from postbell.schema.states import Outcome

from .harness import eventually, free_port
from .test_providers_rig import failure, message, public, timed_call

pytest_plugins = ["tests.test_providers_rig"]
both = pytest.mark.parametrize("kind", ["apns", "fcm"])
OTHER = "cd" * 32


def apple_headers(entry):
    return entry["headers"] if entry["provider"] == "apns" else entry["body"]["message"]["apns"]["headers"]


def size(entry):
    entry["body"].get("message", {}).pop("token", None)
    return len(json.dumps(entry["body"], ensure_ascii=False, separators=(",", ":")).encode())


@both
async def test_1000_hebrew_letters_go_whole_and_3000_are_cut(rig, kind):
    assert (await rig.sent(message(kind, {"body": "ש" * 1000})))["text"] == "ש" * 1000
    entry = await rig.sent(message(kind, {"body": "ש" * 3000}))
    assert re.fullmatch("ש+…", entry["text"])
    assert entry["subject"] == "Hello"
    assert 4080 < size(entry) <= 4096


@pytest.mark.parametrize("character", ["שָׁ", "👩🏽‍🚀", '"'])
async def test_a_cut_leaves_whole_characters(rig, character):
    for title in ("a", "abc", "abcdefg"):
        entry = await rig.sent(message("apns", {"title": title, "body": character * 3000}))
        assert entry["text"].replace(character, "") == "…"


@both
@pytest.mark.parametrize(
    "parts",
    [
        {"data": {"big": "x" * 4096}},
        {"data": {"aps": 1}},
        {"data": {"postbell_id": "mine"}},
        {"data": [1]},
        {"badge": "many"},
        {"title": "", "body": " "},
    ],
    ids=["big", "aps", "postbell_id", "list", "badge", "empty"],
)
async def test_a_push_that_cannot_be_sent_makes_no_call(rig, kind, parts):
    assert type(await failure(rig.provider(kind), message(kind, parts))) is Unsendable
    assert not await rig.calls()


@pytest.mark.parametrize("key", ["from", "message_type", "google.x", "gcm.notification.x"])
async def test_fcms_reserved_keys_are_unsendable(rig, key):
    assert type(await failure(rig.provider("fcm"), message("fcm", {"data": {key: "1"}}))) is Unsendable


@both
async def test_a_retry_collapses_and_a_long_collapse_id_stays_distinct(rig, kind):
    push = message(kind)
    assert apple_headers(await rig.sent(push))["apns-collapse-id"] == push.notification.id
    chosen = ["order-7", "x" * 64 + "a", "x" * 64 + "b", "ü\r\n1"]
    entries = [await rig.sent(message(kind, {"collapse_id": each})) for each in chosen]
    ids = [apple_headers(entry)["apns-collapse-id"] for entry in entries]
    assert (ids[0], len(set(ids))) == ("order-7", 4)


@both
async def test_priority_and_expiry_follow_the_message(rig, kind):
    push = message(kind, urgent=True)
    headers = apple_headers(await rig.sent(push))
    assert (headers["apns-priority"], int(headers["apns-expiration"])) == (
        "10",
        int(push.notification.expires_at),
    )
    headers = apple_headers(await rig.sent(message(kind, lifetime=0)))
    assert (headers["apns-priority"], headers["apns-expiration"]) == ("5", "0")


async def test_apns_gets_the_parts_and_an_authority(rig):
    push = message("apns", {"data": {"id": 7}, "badge": "0", "sound": "default", "title": ""})
    entry = await rig.sent(push)
    aps = {"alert": {"body": push.parts["body"]}, "badge": 0, "sound": "default"}
    assert entry["body"] == {"aps": aps, "id": 7, "postbell_id": push.notification.id}
    assert f"https://{entry['headers'][':authority']}" == rig.env["APNS_URL"]


async def test_the_sandbox_flag_chooses_apples_development_host(rig):
    hosts = [rig.settings("apns", base_url=None, sandbox=flag).origin().host for flag in (False, True)]
    assert hosts == ["api.push.apple.com", "api.sandbox.push.apple.com"]


async def test_an_apns_410_is_one_call_that_says_when_the_token_died(rig):
    await rig.behave("apns", status=410, timestamp=1_700_000_000_500)
    error = await failure(rig.provider("apns"), message("apns"))
    assert (type(error), error.effect, error.as_of) == (Refused, Effect.DEAD, 1_700_000_000.5)
    assert len(await rig.calls()) == 1


@pytest.mark.parametrize(
    ("kind", "behaviour", "expected", "effect"),
    [
        ("apns", {"reason": "ExpiredToken"}, Refused, Effect.DEAD),
        ("apns", {"reason": "BadDeviceToken"}, Refused, Effect.SUSPECT),
        ("apns", {"reason": "DeviceTokenNotForTopic"}, Refused, Effect.SUSPECT),
        ("apns", {"reason": "TopicDisallowed"}, Misconfigured, None),
        ("apns", {"reason": "TooManyProviderTokenUpdates"}, Misconfigured, None),
        ("apns", {"reason": "UnrelatedKeyIdInToken"}, Misconfigured, None),
        ("apns", {"reason": "TooManyRequests"}, Throttled, None),
        ("apns", {"reason": "IdleTimeout"}, Unavailable, None),
        # aioapns hangs on these three, and resends after the fourth.
        ("apns", {"http2": "reset"}, Unknown, None),
        ("apns", {"http2": "refuse"}, Unavailable, None),
        ("apns", {"http2": "no_body", "status": 500}, Unavailable, None),
        ("apns", {"http2": "goaway"}, Unavailable, None),
        ("fcm", {"reason": "UNREGISTERED", "message": "Nobody lives here"}, Refused, Effect.DEAD),
        ("fcm", {"reason": "SENDER_ID_MISMATCH"}, Refused, Effect.SUSPECT),
        ("fcm", {"reason": "INVALID_ARGUMENT"}, Refused, None),
        ("fcm", {"reason": "THIRD_PARTY_AUTH_ERROR"}, Misconfigured, None),
        # pyfcm blames the token for the first two, and resends after the others.
        ("fcm", {"status": 404, "message": "UNREGISTERED"}, Misconfigured, None),
        ("fcm", {"status": 403}, Misconfigured, None),
        ("fcm", {"status": 502}, Unavailable, None),
        ("fcm", {"reason": "QUOTA_EXCEEDED", "retry_after": 1}, Throttled, None),
    ],
)
async def test_an_answer_is_classified_after_one_call_and_spares_another_device(
    rig, kind, behaviour, expected, effect
):
    provider, push = rig.provider(kind), message(kind)
    await rig.behave(kind, **behaviour, to=push.notification.address)
    error = await failure(provider, push)
    assert (type(error), error.effect) == (expected, effect)
    await provider.send(message(kind, to=OTHER))
    assert [entry["to"] for entry in await rig.calls()] == [push.notification.address, OTHER]


async def test_a_token_cannot_change_the_apns_path(rig):
    error = await failure(rig.provider("apns"), message("apns", to=f"{OTHER}/../é?\r\n"))
    assert (str(error), error.effect) == ("HTTP 400 BadDeviceToken", Effect.SUSPECT)


async def test_apns_connections_share_one_token_until_apple_calls_it_expired(rig):
    provider = rig.provider("apns")
    await asyncio.gather(*(provider.send(message("apns")) for _ in range(20)))
    await rig.behave("apns", reason="ExpiredProviderToken", times=1)
    assert type(await failure(provider, message("apns"))) is Misconfigured
    await provider.send(message("apns"))
    *before, after = [entry["headers"]["authorization"] for entry in await rig.calls()]
    assert len(set(before)) == 1
    assert after not in before


async def test_a_cancelled_push_does_not_disturb_another_in_flight(rig):
    provider = rig.provider("apns")
    await provider.send(message("apns"))
    await rig.behave("apns", latency=0.4)
    first, second = (asyncio.create_task(provider.send(message("apns"))) for _ in range(2))
    await rig.reaches("apns", 3)
    first.cancel()
    assert await second
    assert len(await rig.calls()) == 3


async def test_a_connection_that_is_silent_for_a_whole_timeout_is_replaced(rig):
    provider = rig.provider("apns", timeout=2)
    await provider.send(message("apns"))
    (silent,) = provider._pool.connections
    silent.transport.pause_reading()
    assert (await timed_call(provider, message("apns"))).outcome is Outcome.UNKNOWN
    assert (await timed_call(provider, message("apns"))).outcome is Outcome.ACCEPTED


async def test_a_slow_answer_outlasts_the_sdks_idle_time(rig, monkeypatch):
    monkeypatch.setattr("aioapns.connection.APNsBaseClientProtocol.INACTIVITY_TIME", 0.1)
    await rig.behave("apns", latency=0.3)
    assert (await timed_call(rig.provider("apns"), message("apns"))).outcome is Outcome.ACCEPTED
    assert len(await rig.calls()) == 1


async def test_errors_keep_coming_after_a_whole_window_of_them(rig):
    provider = rig.provider("apns", timeout=4)
    provider._pool.max_connections = 1
    await rig.behave("apns", status=410)
    for _ in range(28):
        errors = await asyncio.gather(*(failure(provider, message("apns")) for _ in range(50)))
        assert {error.effect for error in errors} == {Effect.DEAD}


async def test_a_burst_beyond_the_send_window_arrives_once_each_and_leaks_nothing(rig):
    provider = rig.provider("apns")
    await asyncio.gather(*(provider.send(message("apns", {"body": "x" * 3000})) for _ in range(200)))
    assert await rig.count("apns") == await rig.count("apns", "accepted") == 200
    assert not any(each._streams or each.request_streams for each in provider._pool.connections)


async def test_two_pushes_in_flight_with_one_id_both_end(rig):
    provider, push = rig.provider("apns"), message("apns")
    await provider.send(push)
    calls = await asyncio.gather(timed_call(provider, push), timed_call(provider, push))
    assert [call.message_id for call in calls] == [push.notification.id] * 2


async def test_those_who_wait_on_a_full_pool_go_on_when_it_loses_every_connection(rig):
    provider = rig.provider("apns")
    provider._pool.max_connections = 1
    await rig.behave("apns", drop=True, times=1, latency=0.2)
    provider._pool.connections.append(full := await provider._pool.create_connection())
    full.transport.pause_reading()  # so it never learns that it may have a second stream
    calls = [asyncio.create_task(timed_call(provider, message("apns"))) for _ in range(3)]
    await rig.reaches("apns", 1)
    full.transport.abort()
    assert [(await call).outcome for call in calls] == [Outcome.UNKNOWN, Outcome.ACCEPTED, Outcome.ACCEPTED]


async def test_fcm_data_arrives_as_strings(rig):
    push = message("fcm", {"data": {"id": 7, "ok": True, "x": {"a": 1}, "s": "é"}})
    data = (await rig.sent(push))["body"]["message"]["data"]
    assert data == {"id": "7", "ok": "true", "x": '{"a":1}', "s": "é", "postbell_id": push.notification.id}


async def test_android_collapses_by_tag_and_spends_no_collapse_key_unasked(rig):
    push = message("fcm", urgent=True, lifetime=10**8)
    android = (await rig.sent(push))["body"]["message"]["android"]
    assert android == {"ttl": "2419200s", "priority": "HIGH", "notification": {"tag": push.notification.id}}


async def test_the_fcm_request_agrees_with_its_spec(rig):
    schemas = public("specs/fcm_messages_send.json")["schemas"]

    def check(value, schema):
        schema = schemas[schema["$ref"]] if "$ref" in schema else schema
        kinds = {"object": dict, "string": str, "integer": int, "boolean": bool, "any": object}
        assert isinstance(value, kinds[schema["type"]])
        assert value in schema.get("enum", [value])
        for key, inner in value.items() if schema["type"] == "object" else ():
            camel = re.sub("_(.)", lambda match: match[1].upper(), key)
            check(inner, schema.get("additionalProperties") or schema["properties"][camel])

    parts = {"data": {"id": 7}, "badge": "2", "sound": "ping", "collapse_id": "order-7"}
    check((await rig.sent(message("fcm", parts)))["body"], {"$ref": "SendMessageRequest"})


async def test_fcms_waits_are_passed_on_and_not_slept(rig):
    provider = rig.provider("fcm")
    for behaviour, wait in [
        ({"status": 429, "retry_after": 900}, 900),
        ({"status": 429}, 60),
        ({"status": 503}, 10),
    ]:
        await rig.behave("fcm", **behaviour)
        assert (await failure(provider, message("fcm"))).retry_after == wait


async def test_a_two_second_token_is_fetched_once_and_renewed_without_a_refusal(rig):
    await rig.behave("fcm", token_lifetime=2)
    provider = rig.provider("fcm")
    await asyncio.gather(*(provider.send(message("fcm")) for _ in range(20)))
    later = time.time() + 3
    await eventually(lambda: time.time() > later)
    await provider.send(message("fcm"))
    entries = await rig.calls()
    assert [entry["status"] for entry in entries] == [200] * 21
    assert len({entry["headers"]["authorization"] for entry in entries}) == 2


@pytest.mark.parametrize(("times", "outcome"), [(1, Outcome.ACCEPTED), (None, Outcome.MISCONFIGURED)])
async def test_a_401_is_sent_again_only_once_with_a_new_token(rig, times, outcome):
    await rig.behave("fcm", status=401, times=times)
    assert (await timed_call(rig.provider("fcm"), message("fcm"))).outcome is outcome
    first, second = [entry["headers"]["authorization"] for entry in await rig.calls()]
    assert first != second


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("closed", Unavailable), ("slow", Unavailable), (503, Unavailable), (200, Misconfigured)],
)
async def test_a_failed_token_fetch_is_not_repeated_and_sends_nothing(rig, answer, expected):
    asked = []

    async def token(request):
        asked.append(request)
        return await asyncio.Future() if answer == "slow" else web.Response(status=answer, text="<html>")

    uri = f"http://127.0.0.1:{free_port()}" if answer == "closed" else await rig.serve(token)
    provider = rig.provider("fcm", timeout=2, **rig.account(token_uri=uri))
    assert type(await failure(provider, message("fcm"))) is expected
    assert len(asked) == (answer != "closed")
    assert not await rig.calls()


async def test_a_wrong_project_blames_no_device(rig):
    error = await failure(rig.provider("fcm", **rig.account(project_id="other")), message("fcm"))
    assert (type(error), error.effect) == (Misconfigured, None)
