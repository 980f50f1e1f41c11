"""What every kind of provider promises, checked against its simulator."""

import asyncio
import logging
import subprocess
import sys

import pytest

from postbell.schema.states import Outcome

from .harness import free_port
from .test_providers_rig import ADDRESSES, REMOTE, TEXT, message, timed_call

pytest_plugins = ["tests.test_providers_rig"]


@pytest.fixture(params=REMOTE)
def kind(request):
    return request.param


def aimed_at(kind, port):
    key = "url" if kind == "webhook" else "base_url"
    scheme = "https" if kind == "apns" else "http"
    return {"port": port} if kind == "smtp" else {key: f"{scheme}://127.0.0.1:{port}"}


async def test_a_message_is_accepted_once(rig, kind):
    call = await timed_call(rig.provider(kind), message(kind))
    assert (call.outcome, call.detail) == (Outcome.ACCEPTED, None)
    assert call.message_id or kind == "webhook"
    (entry,) = await rig.calls()
    assert (entry["provider"], entry["accepted"]) == (kind, True)
    assert (entry["to"], entry["text"]) == (ADDRESSES[kind], TEXT)


async def test_a_burst_is_accepted_once_each(rig, kind):
    provider, texts = rig.provider(kind), [f"Number {n}" for n in range(40)]
    messages = [message(kind, {"text": text, "body": text}) for text in texts]
    calls = await asyncio.gather(*(timed_call(provider, each) for each in messages))
    assert {call.outcome for call in calls} == {Outcome.ACCEPTED}
    assert sorted(entry["text"] for entry in await rig.calls()) == sorted(texts)


async def test_bad_credentials_are_our_fault_and_stay_out_of_the_detail(rig, kind):
    wrong = {
        "apns": {"key_id": "WRONG"},
        "fcm": rig.account(client_email="WRONG@example.com"),
        "sendgrid": {"api_key": "WRONG"},
        "smtp": {"password": "WRONG"},
        "twilio": {"auth_token": "WRONG"},
        "webhook": {"secret": "WRONG"},
    }
    call = await timed_call(rig.provider(kind, **wrong[kind]), message(kind))
    assert call.outcome is Outcome.MISCONFIGURED
    assert "WRONG" not in call.detail
    assert not await rig.accepted()


@pytest.mark.parametrize(
    ("behaviour", "outcome"),
    [
        ({"status": 503, "retry_after": 1}, Outcome.UNAVAILABLE),
        ({"status": 429, "retry_after": 1}, Outcome.THROTTLED),
        ({"status": 400}, Outcome.REFUSED),
        ({"drop": True}, Outcome.UNKNOWN),
        ({"latency": 30}, Outcome.UNKNOWN),
    ],
    ids=["unavailable", "throttled", "refused", "dropped", "timeout"],
)
async def test_a_failure_is_one_request_that_quotes_nothing_and_spares_the_next(
    rig, kind, behaviour, outcome, caplog
):
    caplog.set_level(logging.DEBUG)
    provider = rig.provider(kind, timeout=2 if "latency" in behaviour else 10)
    await rig.behave(kind, **behaviour, message=f"{ADDRESSES[kind]} {TEXT}", times=1)
    call = await timed_call(provider, message(kind))
    assert call.outcome is outcome
    assert len(await rig.calls()) == 1
    assert (await timed_call(provider, message(kind))).outcome is Outcome.ACCEPTED
    assert len(await rig.calls()) == 2
    secrets = [
        value for key, value in rig.env.items() if key.endswith(("KEY", "TOKEN", "PASSWORD", "SECRET"))
    ]
    for private in ("493817", ADDRESSES[kind], *secrets):
        assert private not in call.detail + caplog.text
    assert ".py:" not in call.detail  # it was classified, and is no stray exception


async def test_with_nothing_listening_it_is_certainly_not_sent(rig, kind):
    call = await timed_call(rig.provider(kind, **aimed_at(kind, free_port())), message(kind))
    assert call.outcome is Outcome.UNAVAILABLE


@pytest.mark.parametrize("kind", ["apns", "smtp"])
async def test_a_server_that_never_greets_is_unavailable_before_the_timeout(rig, kind):
    held = []
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1") as server:
        provider = rig.provider(kind, timeout=0.6, **aimed_at(kind, server.sockets[0].getsockname()[1]))
        assert (await timed_call(provider, message(kind))).outcome is Outcome.UNAVAILABLE
        held[0].close()


@pytest.mark.parametrize("kind", ["apns", "smtp"])
async def test_a_certificate_from_an_unknown_authority_is_refused(rig, kind):
    call = await timed_call(rig.provider(kind, ca_file=None), message(kind))
    assert call.outcome is Outcome.UNAVAILABLE
    assert "SSLCertVerificationError" in call.detail
    assert not await rig.calls()


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("apns", {"key_file": None}, "either key or key_file"),
        ("apns", {"key": "x"}, "either key or key_file"),
        ("apns", {"key": "x", "key_file": None}, "P-256"),
        ("apns", {"key_file": "absent.p8"}, "cannot be read"),
        ("apns", {"base_url": "http://127.0.0.1"}, "https"),
        ("fcm", {"credentials": "{}", "credentials_file": None}, "service account"),
        ("smtp", {"ca_file": "absent.pem"}, "PEM certificates"),
        ("smtp", {"password": None}, "both username and password"),
        ("sendgrid", {"webhook_key": "bm8="}, "verification key"),
    ],
)
async def test_a_mistaken_setting_is_named_when_it_is_read(rig, kind, changes, words):
    with pytest.raises(ValueError, match=words):
        rig.settings(kind, **changes)


def test_reading_the_settings_loads_no_slow_sdk():
    code = "import sys, postbell.delivery.providers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aioapns", "aiosmtplib", "google.auth", "pyfcm", "requests", "twilio"} & set(loaded)
