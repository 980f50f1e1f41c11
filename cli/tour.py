"""What the demo does and shows, once its servers are up."""

import asyncio
import os
import secrets
import signal
from typing import Any

import aiohttp
import msgspec
from rich.text import Text
from yarl import URL

from ..api.console.simulators import simulator_pages
from ..config.starter import STARTER
from ..config.units import format_duration
from ..operations.devices import import_devices
from ..operations.imports import import_recipients
from ..operations.intake import send_file
from ..operations.migrate import migrate
from ..operations.users import make_link, save_user
from ..operations.why import why
from ..schema.errors import PostbellError
from ..schema.states import UNFINISHED
from ..store.kafka import Outgoing
from ..store.runtime import Runtime
from . import display
from .serve import Roles, run_roles
from .traffic import add_customers, send_traffic

_INVOICE = {
    "change_id": "c1",
    "status": "overdue",
    "invoice": {"customer_id": 1003, "number": "R-77", "total": 1800},
}
_COURIER = {"id": "e6", "type": "courier.near", "user_id": "1001", "data": {"order_id": "A-456", "stops": 2}}
_EVENT_IDS = ("e1", "e2", "e3", "e4", "e5", "e6", "c1")
_TIMEOUT = 90


def heading(text: str) -> None:
    display.console.print(Text(f"\n{text}", "bold cyan"))


async def tour(runtime: Runtime, seconds: float) -> None:
    await migrate(runtime)
    await import_recipients(runtime, STARTER / "recipients.csv")
    await import_devices(runtime, STARTER / "devices.csv")
    api = ("127.0.0.1", URL(os.environ["PUBLIC_URL"]).port or 0)
    async with aiohttp.ClientSession(os.environ["SIMULATOR_URL"]) as simulator, asyncio.TaskGroup() as tasks:
        tasks.create_task(
            run_roles(
                runtime,
                Roles(
                    router=True, worker=True, scheduler=True, api=api, extra_pages=simulator_pages(simulator)
                ),
            )
        )
        try:
            await _send(runtime, simulator)
            await _show(runtime, simulator)
            await _open_console(runtime, seconds)
        finally:
            runtime.stopping.set()


async def _send(runtime: Runtime, simulator: aiohttp.ClientSession) -> None:
    heading("1. Events go to Kafka. The first is sent twice, and SendGrid is told to fail once")
    await simulator.put("/_sim/behaviour/sendgrid", json={"status": 503, "times": 1, "to": "ada@example.com"})
    await simulator.put(
        "/_sim/receipts", json={"sendgrid_url": runtime.project.callback_url("sendgrid"), "twilio": True}
    )
    for text in (STARTER / "events.jsonl").read_text(encoding="utf-8").splitlines():
        display.line(1, f"business.events   {text}")
    await send_file(runtime, STARTER / "events.jsonl", "business.events")
    for topic, value in (("business.events", _COURIER), ("billing.invoices", _INVOICE)):
        body = msgspec.json.encode(value)
        display.line(1, f"{topic:<18}{body.decode()}")
        await runtime.kafka.produce([Outgoing(topic, None, body)])


async def _show(runtime: Runtime, simulator: aiohttp.ClientSession) -> None:
    heading("2. The router decides, and publishes to RabbitMQ by channel.priority. Receipts come back")
    events = []
    for event_id in _EVENT_IDS:
        events.append(event := await _finished(runtime, event_id))
        name = f"{event_id} {event['event_type']:<16} → "
        for one in event["notifications"]:
            fate = display.outcome(one["delivery_state"], one["reason"])
            display.line(1, name, f"{one['channel'] + '.' + one['priority']:<20} → ", fate)
        if not event["notifications"]:
            display.line(1, name, display.outcome(event["outcome"], event["reason"]))

    heading("3. Workers call the providers. This is what the simulators received")
    async with simulator.get("/_sim/requests") as reply:
        for call in await reply.json():
            display.line(1, f"{call['provider']:<9}{call['status']}  {call['to'][:18]:<18} {call['text']}")

    heading("4. PostgreSQL has the trail. This is `postbell why e1` and `postbell why e3`")
    display.timeline(events[0])
    display.timeline(events[2])
    rows = await runtime.database.dicts(
        "SELECT event_source_id AS event, channel, address, delivery_state, reason"
        " FROM audit.notifications ORDER BY occurred_at, event_source_id, channel"
    )
    display.table("SELECT ... FROM audit.notifications", rows)


async def _open_console(runtime: Runtime, seconds: float) -> None:
    if not seconds:
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, runtime.stopping.set)
    await add_customers(runtime)
    await save_user(runtime.database, "demo", "operator", secrets.token_urlsafe(), "demo")
    token = await make_link(runtime.database, "demo", seconds, uses=100)
    heading(
        f"5. This link opens the console, with live traffic for {format_duration(seconds)} or until Ctrl-C"
    )
    display.line(1, runtime.project.link(f"console/enter?token={token}") or "")
    await send_traffic(runtime, seconds)


def _is_under_way(notification: dict[str, Any]) -> bool:
    state = notification["delivery_state"]
    return state in UNFINISHED or (state == "sent" and notification["channel"] in ("email", "sms"))


async def _finished(runtime: Runtime, event_id: str) -> dict[str, Any]:
    for _ in range(_TIMEOUT * 20):
        for event in (await why(runtime.database, event_id))["events"]:
            if not any(map(_is_under_way, event["notifications"])):
                return event
        await asyncio.sleep(0.05)
    raise PostbellError(f"Event {event_id} did not finish within {_TIMEOUT} seconds.")
