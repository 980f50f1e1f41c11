"""Each feature through the interface that its users call, as a ratio to plain email in the same run."""

import argparse
import asyncio
import json
import subprocess
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from postbell.operations.keys import create_key
from postbell.store import topics
from tests.harness import POSTBELL, Client, Shop, eventually, free_port

from .flow import flow, orders, reached, sent, start
from .people import add_people
from .seed import seed_trail
from .stage import on_sandbox

Feature = Callable[[Shop, int], Awaitable[float]]  # given a size, it returns how many it did in a second
_ROW = '<tr><td style="padding: 4px 8px">{{ item.name }}</td><td>{{ item.price }}</td></tr>'


async def through(channel: str, provider: str | None, shop: Shop, count: int, **data: object) -> float:
    short = {"title": "Shipped", "body": "Order {{ data.order_id }} is on its way."}
    if channel not in ("email", "sms"):
        shop.template(
            "order_shipped.en",
            email={"subject": "s", "text": "t"},
            sms={"text": "t"},
            push=short,
            in_app=short,
            chat={"text": short["body"]},
        )
    shop.configure(
        providers={"smtp": {"connections": 100}}
    )  # with its default of 10, the latency sets the rate
    if provider:
        shop.configure(channels={channel: {"providers": [provider]}})
    shop.change_rule("order-shipped", channels=[channel])
    await shop.open()
    await add_people(shop, count)
    if channel == "push":
        shop.sql("UPDATE postbell.devices SET provider = %s, token = md5(id) || md5(token)", provider)
    return (await flow(shop, orders(count, **data), count, calls=0 if channel == "in_app" else None)).rate


email = partial(through, "email", "sendgrid")


async def large_html(shop: Shop, count: int) -> float:
    html = (
        "<p>Hello {{ recipient.name }}, some words about order {{ data.order_id }}.</p>"
        + "<p>Terms apply, as ever.</p>\n" * 1700
    )
    html += f"<table>{{% for item in data.items %}}{_ROW}{{% endfor %}}</table>"
    shop.template("big", email={"subject": "Order {{ data.order_id }}", "html": html})
    shop.change_rule("order-shipped", template="big")
    return await email(shop, count // 2, items=[{"name": f"Item {n}", "price": n} for n in range(5)])


async def large_event(shop: Shop, count: int) -> float:
    items = [
        {
            "sku": f"SKU-{n:06}",
            "name": f"A thing with the number {n}",
            "price": n * 1.5,
            "tags": ["new", "sale"],
        }
        for n in range(205)
    ]
    return await email(shop, count // 2, items=items)


async def many_rules(shop: Shop, count: int) -> float:
    """Twenty of them are for this type of event, with conditions that are false."""
    rules = [
        {
            "name": f"r{n}",
            "event": f"kind{n}.*" if n % 25 else "order.*",
            "when": f"data.order_id == 'B-{n}'",
            "channels": ["email"],
            "template": "sale",
        }
        for n in range(500)
    ]
    shop.configure(rules=[*shop.settings["rules"], *rules])
    return await email(shop, count)


async def digests(shop: Shop, count: int) -> float:
    """Events a second, ten to a digest, from the moment that the digests are due."""
    shop.change_rule("order-shipped", channels=["email"], digest={"window": "1h"})
    await shop.open()
    await shop.add_people(count // 10)
    await shop.emit(*(one | {"user_id": f"u{n % (count // 10)}"} for n, one in enumerate(orders(count))))
    await asyncio.gather(start(shop, "router"), start(shop, "scheduler"), start(shop, "worker", 2))
    await shop.routed(count)
    began = time.perf_counter()
    shop.fire_timers("digest")
    await sent(shop, count // 10)
    return count / (time.perf_counter() - began)


async def fan_out(shop: Shop, count: int) -> float:
    shop.change_rule("order-shipped", channels=["email"], topic="'all'")
    await shop.open()
    await shop.add_people(count)
    await topics.subscribe(shop.runtime.database, "all", (f"u{n}" for n in range(count)))
    return (await flow(shop, [{"id": "one", "type": "order.shipped", "data": {"order_id": "A"}}], count)).rate


async def _serve_api(shop: Shop) -> Client:
    port = free_port()
    shop.spawn("api", "--port", str(port))
    shop.api_url = f"http://127.0.0.1:{port}"
    api = shop.client(await create_key(shop.runtime.database, "bench", ["send"]))
    await eventually(lambda: api.answers("/health/ready"))
    return api


async def intake(size: int, shop: Shop, count: int) -> float:
    """Events a second into Kafka, from 50 clients at once."""
    await shop.open()
    api, events = await _serve_api(shop), list(orders(count * (1 if size == 1 else 3)))
    bodies = iter(
        [
            json.dumps(events[n : n + size] if size > 1 else events[n]).encode()
            for n in range(0, len(events), size)
        ]
    )

    async def client() -> None:
        for body in bodies:
            await api("POST /api/notifications", body, expect=202)

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(50)))
    return len(events) / (time.perf_counter() - began)


async def with_receipts(channel: str, shop: Shop, count: int) -> float:
    """From Kafka to `delivered`, with two receipts for each."""
    shop.change_rule("order-shipped", channels=[channel])
    await shop.open()
    await add_people(shop, count := count // 2)
    await _serve_api(shop)
    shop.configure(public_url=shop.api_url)
    await asyncio.gather(start(shop, "router"), start(shop, "worker", 2))
    await shop.simulator.session.put(
        "/_sim/receipts", json={"sendgrid_url": f"{shop.api_url}/callbacks/sendgrid", "twilio": True}
    )
    await shop.emit(*orders(count))
    await sent(shop, count)
    await reached(shop, count, "delivered")
    (span,) = shop.sql("SELECT max(delivered_at) - min(created_at) AS span FROM audit.notifications")
    return count / span["span"].total_seconds()


async def _command(shop: Shop, *arguments: object) -> float:
    began = time.perf_counter()
    process = shop.spawn(*map(str, arguments))
    if await asyncio.to_thread(process.wait):
        raise SystemExit(process.log.read_text()[-1000:])
    return time.perf_counter() - began


async def import_recipients(shop: Shop, count: int) -> float:
    await shop.open()
    rows = (
        f"u{n},User {n},u{n}@example.com,+1202{5000000 + n},de-AT,Europe/Vienna,pro\n"
        for n in range(count * 50)
    )
    file = shop.write("people.csv", "id,name,email,phone,locale,timezone,plan\n" + "".join(rows))
    return count * 50 / await _command(shop, "recipients", "import", file)


async def export(shop: Shop, count: int) -> float:
    await shop.open()
    await seed_trail(shop, count * 50, 5, 1000)
    return count * 50 / await _command(shop, "audit", "export")


FEATURES: dict[str, Feature] = {
    "SendGrid": email,
    "SMTP": lambda shop, count: through("email", "smtp", shop, count // 4),
    "Twilio": partial(through, "sms", None),
    "APNs": lambda shop, count: through("push", "apns", shop, count // 2),
    "FCM": lambda shop, count: through("push", "fcm", shop, count // 2),
    "in-app": partial(through, "in_app", None),
    "webhook": partial(through, "chat", None),
    "50 KB of HTML": large_html,
    "20 KB event": large_event,
    "500 rules": many_rules,
    "digests": digests,
    "topic fan-out": fan_out,
    "HTTP intake, one a request": partial(intake, 1),
    "HTTP intake, 500 a request": partial(intake, 500),
    "SendGrid with receipts": partial(with_receipts, "email"),
    "Twilio with receipts": partial(with_receipts, "sms"),
    "import of recipients": import_recipients,
    "export as CSV": export,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The features: {', '.join(FEATURES)}.")
    parser.add_argument("words", nargs="*", metavar="FEATURE", help="only those whose names hold these")
    parser.add_argument(
        "--count", type=int, default=20_000, help="the usual size; files have 50 times as many rows"
    )
    options = parser.parse_args()

    async def run(servers: dict[str, str], directory: Path) -> None:
        plain = None
        for number, (name, feature) in enumerate(FEATURES.items()):
            if not plain or any(word in name for word in options.words or [""]):
                async with Shop(servers, directory / str(number)) as shop:
                    rate = await feature(shop, options.count)
                plain = plain or rate
                print(f"{name:<30}{rate:>9,.0f}/s{rate / plain:>8.2f}", flush=True)

    on_sandbox(run)
    began = time.perf_counter()
    subprocess.run([POSTBELL, "--help"], check=True, capture_output=True)
    print(f"postbell --help took {(time.perf_counter() - began) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
