"""What Twilio is sent, what its codes mean, and the traps in its SDK."""

import pytest
from aiohttp import web

from postbell.delivery.providers.base import Misconfigured, Refused, Throttled, Unknown, Unsendable
from postbell.schema.receipt import Effect

from .test_providers_rig import failure, message, public

pytest_plugins = ["tests.test_providers_rig"]
SERVICE = "MG" + "2" * 32
CALLBACK = "https://notify.example.com/callbacks/sms"


@pytest.mark.parametrize(
    ("lifetime", "least", "most"), [(-5, 1, 1), (300, 290, 300), (10**6, 36_000, 36_000)]
)
async def test_the_validity_period_is_the_remaining_lifetime(rig, lifetime, least, most):
    assert (
        least <= int((await rig.sent(message("twilio", lifetime=lifetime)))["body"]["ValidityPeriod"]) <= most
    )


@pytest.mark.parametrize(
    ("tier", "sender"),
    [
        ("critical", {"From": "+12025550199"}),
        ("marketing", {"MessagingServiceSid": SERVICE}),
        ("transactional", {"From": "+12025550100"}),
    ],
)
async def test_a_tiers_sender_replaces_the_default(rig, tier, sender):
    senders = {"critical": "+12025550199", "marketing": SERVICE}
    form = (await rig.sent(message("twilio", tier=tier), senders=senders))["body"]
    assert {key: form[key] for key in form.keys() - {"To", "Body", "ValidityPeriod"}} == sender


async def test_the_status_callback_names_the_attempt_and_asks_for_retries(rig):
    text = message("twilio", callback_url=CALLBACK)
    text.notification.attempt = 3
    url = (await rig.sent(text))["body"]["StatusCallback"]
    assert url == f"{CALLBACK}?id={text.notification.id}&attempt=3#rc=3&rp=ct,rt,5xx"


async def test_the_request_has_only_the_specs_parameters(rig):
    (path,) = public("specs/twilio_create_message.json")["paths"].values()
    schema = path["post"]["requestBody"]["content"]["application/x-www-form-urlencoded"]["schema"]
    form = (await rig.sent(message("twilio", callback_url=CALLBACK), messaging_service_sid=SERVICE))["body"]
    assert set(schema["required"]) <= form.keys() <= schema["properties"].keys()


async def test_an_empty_or_overlong_text_makes_no_call(rig):
    provider = rig.provider("twilio")
    for text in ("", " \n", "x" * 1601):
        assert type(await failure(provider, message("twilio", {"text": text}))) is Unsendable
    await provider.send(message("twilio", {"text": "ç" * 1600}))
    assert len(await rig.calls()) == 1


@pytest.mark.parametrize(
    ("behaviour", "expected", "effect"),
    [
        ({"code": 21610}, Refused, Effect.STOP),
        ({"code": 21211}, Refused, Effect.DEAD),
        ({"code": 21614}, Refused, Effect.DEAD),
        ({"code": 21612}, Refused, None),
        ({"code": 21609}, Misconfigured, None),
        ({"code": 21611}, Throttled, None),
        ({"status": 500}, Unknown, None),
    ],
)
async def test_the_code_decides_after_one_call(rig, behaviour, expected, effect):
    await rig.behave("twilio", **behaviour)
    error = await failure(rig.provider("twilio"), message("twilio"))
    assert (type(error), error.effect, len(await rig.calls())) == (expected, effect, 1)


async def test_retry_after_survives_although_the_sdks_errors_drop_headers(rig):
    await rig.behave("twilio", status=429, retry_after=7)
    assert (await failure(rig.provider("twilio"), message("twilio"))).retry_after == 7


async def test_an_error_in_twilios_newer_shape_is_classified_too(rig):
    async def refuse(request):
        return web.json_response(
            {"type": "about:blank", "title": "No", "status": 400, "code": 21610}, status=400
        )

    error = await failure(rig.provider("twilio", base_url=await rig.serve(refuse)), message("twilio"))
    assert error.effect is Effect.STOP


async def test_region_variables_do_not_redirect_the_call(rig, monkeypatch):
    monkeypatch.setenv("TWILIO_REGION", "ie1")
    monkeypatch.setenv("TWILIO_EDGE", "dublin")
    provider, urls = rig.provider("twilio"), []

    async def note(url, **_):  # in place of the network, so that a rewritten host is never contacted
        urls.append(url)
        raise Refused("noted")

    monkeypatch.setattr(provider._session, "post", note)
    await failure(provider, message("twilio"))
    assert urls[0].startswith(rig.env["TWILIO_URL"] + "/")
