"""What the provider tests share: the simulators' process alone, and providers aimed at it."""

import asyncio
import json
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from msgspec import Raw

from postbell.delivery.call import cut_off, make_call
from postbell.delivery.providers import PROVIDERS
from postbell.delivery.providers.base import CallFailed, Message
from postbell.sandbox import certificates
from postbell.sandbox.servers import Simulators
from postbell.sandbox.state import State, free_ports
from postbell.schema.notification import Notification, Origin
from postbell.store.keyring import Keyring

from .harness import SHARED, Simulator

ADDRESSES = {
    "apns": "ab" * 32,
    "fcm": "device:APA91b-token",
    "sendgrid": "ann@example.com",
    "smtp": "ann@example.com",
    "twilio": "+12025550123",
    "webhook": "signed-chat",
}
REMOTE = [kind for kind in PROVIDERS if kind != "in_app"]  # that one calls nobody, and has its own tests
TEXT = "Your code is 493817"


def public(name):
    """One of the providers' own specs or test vectors."""
    if not (path := SHARED / "providers" / name).exists():
        pytest.skip(f"the provider's public file is not at {path}")
    return json.loads(path.read_text())


def message(kind, parts=None, *, to=None, name=None, lifetime=600, tier="transactional", **fields):
    origin = Origin(str(uuid.uuid4()), "login", "tests", "events", time.time(), "c1")
    notification = Notification(
        str(uuid.uuid4()), origin, "rule", "1001", kind, tier, time.time() + lifetime, to or ADDRESSES[kind]
    )
    notification.profile = Raw(json.dumps({"name": name}).encode())
    usual = (
        {"title": "Hello", "body": TEXT} if kind in ("apns", "fcm") else {"subject": "Hello", "text": TEXT}
    )
    given = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in (parts or {}).items()
    }
    return Message(notification, usual | given, **fields)


async def timed_call(provider, message):
    """As a worker makes it."""
    call = asyncio.create_task(make_call(provider, message))
    await cut_off([call], provider.settings.timeout)
    return call.result()


async def failure(provider, message):
    with pytest.raises(CallFailed) as caught:
        async with asyncio.timeout(provider.settings.timeout):
            await provider.send(message)
    return caught.value


class Rig(Simulator):
    def __init__(self, env, stack):
        super().__init__(env["SIMULATOR_URL"])
        self.env, self.stack = env, stack

    def settings(self, kind, **changes):
        env = self.env
        keys = {
            "apns": {
                "key_file": env["APNS_KEY_FILE"],
                "key_id": env["APNS_KEY_ID"],
                "team_id": env["APNS_TEAM_ID"],
                "topic": env["APNS_TOPIC"],
                "base_url": env["APNS_URL"],
                "ca_file": env["SANDBOX_CA_FILE"],
            },
            "fcm": {"credentials_file": env["FCM_CREDENTIALS_FILE"], "base_url": env["FCM_URL"]},
            "sendgrid": {
                "api_key": env["SENDGRID_API_KEY"],
                "from": "Shop <shop@example.com>",
                "webhook_key": env["SENDGRID_WEBHOOK_KEY"],
                "base_url": env["SENDGRID_URL"],
            },
            "smtp": {
                "host": env["SMTP_HOST"],
                "port": env["SMTP_PORT"],
                "username": env["SMTP_USERNAME"],
                "password": env["SMTP_PASSWORD"],
                "from": "Shop <shop@example.com>",
                "ca_file": env["SANDBOX_CA_FILE"],
            },
            "twilio": {
                "account_sid": env["TWILIO_ACCOUNT_SID"],
                "auth_token": env["TWILIO_AUTH_TOKEN"],
                "from": "+12025550100",
                "base_url": env["TWILIO_URL"],
            },
            "webhook": {"url": f"{env['SIMULATOR_URL']}/hooks/signed-chat", "secret": env["WEBHOOK_SECRET"]},
        }[kind]
        return PROVIDERS[kind].Settings.model_validate({"kind": kind} | keys | changes)

    def provider(self, kind, **changes):
        provider = PROVIDERS[kind](kind, self.settings(kind, **changes), Keyring(["a key for the tests"]))
        self.stack.push_async_callback(provider.close)
        return provider

    def account(self, **changes):
        """FCM's settings, with a changed service account."""
        account = json.loads(Path(self.env["FCM_CREDENTIALS_FILE"]).read_text())
        return {"credentials": json.dumps(account | changes), "credentials_file": None}

    async def sent(self, message, **changes):
        """Send it through a new provider, and give the simulator's record of it."""
        kind = message.notification.channel
        await self.provider(kind, **changes).send(message)
        return (await self.accepted(kind))[-1]

    async def serve(self, handler):
        """The origin of a loopback server that gives every POST to the handler."""
        app = web.Application()
        app.router.add_post("/{path:.*}", handler)
        server = await self.stack.enter_async_context(TestServer(app))
        return str(server.make_url("")).rstrip("/")


@pytest.fixture(scope="session")
def simulator_process(tmp_path_factory):
    home = tmp_path_factory.mktemp("simulators")
    server = Simulators(State(str(home), "", "", "", None, [Simulators.name], free_ports(Simulators.ports)))
    certificates.issue(server.ca_file, server.key_and_certificate)
    server.prepare()
    with server.command().launch(server.log) as process:
        try:
            while True:
                assert process.poll() is None, server.log.read_text()
                try:
                    server.answers()
                    break
                except OSError:
                    time.sleep(0.03)
            yield server
        finally:
            process.terminate()


@pytest.fixture
async def rig(simulator_process):
    async with AsyncExitStack() as stack:
        rig = Rig(simulator_process.env() | {"SANDBOX_CA_FILE": str(simulator_process.ca_file)}, stack)
        await stack.enter_async_context(rig.session)
        await rig.reset()
        yield rig
