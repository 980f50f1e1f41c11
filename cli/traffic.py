"""The demo's made-up customers, and the events that keep its console busy."""

import asyncio
import itertools
import random
import time

import msgspec

from ..operations.campaigns.audience import Audience
from ..operations.campaigns.start import Plan, start_campaign
from ..operations.intake import read_event, to_intake
from ..schema.device import Device, device_id
from ..schema.recipient import Recipient
from ..store import devices, topics
from ..store.recipients import Choice, save_choices, save_recipients
from ..store.runtime import Runtime

_CUSTOMERS = 2000
_MIX = {"order.shipped": 45, "auth.login_code": 25, "courier.near": 20, "promo.sale": 8, "cart.viewed": 2}


async def add_customers(runtime: Runtime) -> None:
    """Some have no phone, and some have said no, so that there is something to explain."""
    database, numbers = runtime.database, range(_CUSTOMERS)
    people = [
        Recipient(
            id=f"c{n}",
            name=f"Customer {n}",
            email=f"c{n}@example.com",
            phone=None if n % 9 == 0 else f"+1202555{n:04}",
            timezone=("America/New_York", "Europe/Vienna", "Asia/Tokyo")[n % 3],
        )
        for n in numbers
    ]
    await save_recipients(database, people)
    tokens = [(f"{n:064x}", "apns") if n % 2 else (f"demo-token-{n}", "fcm") for n in numbers]
    await devices.register(
        database,
        [Device(device_id(token), f"c{n}", kind, token) for n, (token, kind) in enumerate(tokens)],
        live=True,
    )
    await save_choices(
        database, [Choice(f"c{n}", "enabled", False, "email", origin="demo") for n in numbers[::14]]
    )
    await topics.subscribe(database, "customers", [one.id for one in people])
    plan = Plan(name="winter-sale", event="promo.sale", data={"title": "The winter sale"}, rate=2)
    await start_campaign(runtime, plan, Audience(topic="customers"), "demo")


async def send_traffic(runtime: Runtime, seconds: float) -> None:
    ends_at = time.monotonic() + seconds
    for number in itertools.count(1000):
        if time.monotonic() > ends_at or runtime.stopping.is_set():
            return
        data = {
            "order_id": f"A-{number}",
            "code": f"{random.randrange(10**6):06}",
            "stops": 2,
            "title": "Our sale",
        }
        (kind,) = random.choices(list(_MIX), list(_MIX.values()))
        needed = {"auth.login_code": ["code"], "promo.sale": ["title"]}.get(kind, ["order_id", "stops"])
        if random.random() < 0.01:
            needed = []  # which makes a dead letter
        event = {"id": f"t{number}", "type": kind, "user_id": f"c{random.randrange(_CUSTOMERS)}"}
        body = msgspec.json.encode(event | {"data": {name: data[name] for name in needed}})
        await runtime.kafka.produce([to_intake(runtime.project, read_event(body), body)])
        await asyncio.sleep(random.expovariate(10))
