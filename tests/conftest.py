import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from postbell.sandbox.sandbox import Sandbox
from postbell.store import migrations
from postbell.telemetry.logs import configure_logs

from .harness import Shop

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, pytestconfig):
    """Real Kafka, RabbitMQ, PostgreSQL and Redis, and the simulators, for the whole run."""
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")

    quiet = False  # the first start may download for a while, so it shows its progress

    def report(line):
        if not quiet:
            with capture.global_and_fixture_disabled():
                print(line)  # noqa: T201

    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"), report)
    try:
        sandbox.env = sandbox.up()
        quiet = True
        yield sandbox
    finally:
        sandbox.down()


@pytest.fixture
def apache_kafka(sandbox):
    if sandbox.env["SANDBOX_KAFKA"] != "apache":
        pytest.skip("needs Apache Kafka, which could not be downloaded")


@pytest.fixture
async def shop(sandbox, tmp_path, monkeypatch):
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)  # a role reads them again when it reloads
    monkeypatch.setattr(migrations, "DAYS_AHEAD", 1)  # a week of partitions is most of a short test's time
    configure_logs("warning")
    async with Shop(sandbox.env, tmp_path) as shop:
        yield shop


@pytest.fixture
async def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=20_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        yield browser
        await browser.close()
