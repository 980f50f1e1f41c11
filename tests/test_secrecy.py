"""No secret field and no credential shows anywhere but in the call to the provider, also when things fail."""

import asyncio
import json
import subprocess
from base64 import b64encode
from pathlib import Path
from urllib.parse import urlsplit

import redis

from postbell.operations.devices import import_devices
from postbell.operations.keys import SCOPES, create_key

from .harness import eventually, free_port, note
from .test_telemetry import get

CODE = "hush-Zq81x"
WRONG = "wrong-Kp47v"
CHANNELS = ["email", "letter", "sms", "chat", "push", "in_app"]
PROVIDERS = {"sendgrid", "smtp", "twilio", "webhook", "fcm", "apns"}
SERVERS = ("POSTBELL_DATABASE_URL", "POSTBELL_REDIS_URL", "POSTBELL_AMQP_URL")
KEYS = ("POSTBELL_SECRET_KEY", "SENDGRID_API_KEY", "TWILIO_AUTH_TOKEN", "SMTP_PASSWORD")


def secrets_of(shop):
    env = shop.env
    account = json.loads(Path(env["FCM_CREDENTIALS_FILE"]).read_text())
    return {
        "code": CODE,
        "wrong credential": WRONG,
        "Twilio's login": b64encode(
            f"{env['TWILIO_ACCOUNT_SID']}:{env['TWILIO_AUTH_TOKEN']}".encode()
        ).decode(),
        "FCM's key": account["private_key"].splitlines()[2],
        "APNs's key": Path(env["APNS_KEY_FILE"]).read_text().splitlines()[2],
        **{name: env[name] for name in KEYS},
        **{name: urlsplit(env[name]).password for name in SERVERS},
    }


def leaks(secrets, places):
    """As text, or as the hex in which a dump shows bytes."""
    return [
        (name, place)
        for place, text in places.items()
        for name, secret in secrets.items()
        if secret in text or secret.encode().hex() in text
    ]


def all_of_redis(shop):
    with redis.Redis.from_url(shop.env["POSTBELL_REDIS_URL"]) as client:
        readers = {
            b"string": client.get,
            b"hash": client.hgetall,
            b"set": client.smembers,
            b"list": lambda key: client.lrange(key, 0, -1),
            b"zset": lambda key: client.zrange(key, 0, -1),
            b"none": str,
        }
        return str({key: readers[client.type(key)](key) for key in client.scan_iter(f"{shop.namespace}:*")})


async def tap_rabbitmq(shop, connection):
    """A queue that gets a copy of every message."""
    queue = await (await connection.channel()).declare_queue(exclusive=True)
    await queue.bind(shop.namespace, "#")
    seen = []

    async def keep(message):
        seen.append((message.body, message.headers))

    await queue.consume(keep, no_ack=True)
    return seen


def set_up(shop):
    shop.configure(channels={"letter": {"providers": ["smtp"]}})
    text = "Your code is {{ data.code }}"
    mail = {"subject": text, "text": text}
    shop.template(
        "code",
        email=mail,
        letter=mail,
        sms={"text": text},
        chat={"text": text},
        push={"body": text},
        in_app={"body": text},
    )
    broken = {
        "lookup": {"text": "{{ data.cards[data.code].owner }}"},
        "method": {"text": "{{ data.cards.keys()|list|first|int(base=data.code) + data.code.index('?') }}"},
        "money": {"text": "{{ 1|money(data.code) }}"},
        "reply": {"text": "t", "reply_to": "{{ data.code }}"},
        "attached": {"text": "t", "attachments": "{{ data.code }}"},
    }
    rule = {"secret": ["code", "cards"], "priority": "critical"}
    shop.add_rule("code", "code", channels=CHANNELS, template="code", **rule)
    shop.add_rule("condition", "broken", when="data.code > 1", **rule)
    for name, parts in broken.items():
        shop.template(name, email={"subject": "s"} | parts)
        shop.add_rule(name, "broken", template=name, **rule)


def event(event_id, kind="code", **more):
    return note(event_id, kind=kind, code=CODE, cards={CODE: {"n": 1}}, **more)


async def test_no_secret_is_logged_stored_queued_or_answered(shop, sandbox):
    set_up(shop)
    shop.configure(providers={"stale": shop.settings["providers"]["sendgrid"] | {"api_key": WRONG}})
    shop.configure(channels={"old": {"providers": ["stale"]}})
    shop.template("old", old={"subject": "s", "text": "{{ data.code }}"})
    shop.add_rule("old", "old", channels=["old"], template="old", secret=["code", "cards"])
    await shop.open()
    port, metrics_port = free_port(), free_port()
    process = shop.spawn(
        "run", "--port", str(port), POSTBELL_LOG_LEVEL="debug", POSTBELL_METRICS_PORT=str(metrics_port)
    )
    key = await create_key(shop.runtime.database, "key", list(SCOPES))
    secrets = secrets_of(shop) | {"API key": key}
    shop.api_url = f"http://127.0.0.1:{port}"
    api, send = shop.client(key), "POST /api/notifications"
    await eventually(lambda: api.answers("/health/live"))
    await import_devices(shop.runtime, shop.directory / "devices.csv")

    async with await shop.runtime.broker.connect() as connection:
        queued = await tap_rabbitmq(shop, connection)
        answers = [await api(send, event("good"), expect=202, headers={"Idempotency-Key": "once"})]
        await shop.settled(1)
        assert {
            call["provider"] for call in await shop.simulator.accepted() if CODE in str(call)
        } == PROVIDERS

        echo = f"cannot send {' '.join(secrets.values())}"
        for provider in PROVIDERS:
            await shop.simulator.behave(
                provider, status=400, code=550 if provider == "smtp" else None, message=echo
            )
        await api(send, [event("echoed"), event("broken", "broken"), event("good", other=1)], expect=202)
        await shop.emit(
            event("unmatched", "nothing"),
            event("invalid") | {"scheduled_at": CODE, "channels": CODE},
            json.dumps(event("cut")).encode()[:-1],
        )
        await shop.settled(7)
        await shop.simulator.heal()
        await shop.emit(event("old", "old", user="1002"))  # the refusal has ended mail to 1001
        await eventually(lambda: "misconfigured" in shop.attempts())
        await eventually(lambda: any(b'"old"' in body for body, _ in queued))

    assert shop.attempts().count("refused") == len(PROVIDERS)
    assert shop.count("event_source_id = 'broken' AND delivery_state = 'dead'") == 6
    assert {row["reason"] for row in shop.sql("SELECT reason FROM audit.events")} == {
        *(None, "id_conflict", "no_matching_rule", "invalid_event", "invalid_json")
    }
    answers += [
        await api(send, event("x") | {"expires_at": CODE, "recipient": CODE}, expect=422),
        await api(send, json.dumps(event("x")).encode()[:-1], expect=400),
        await api(send, event("x"), expect=422, headers={"Idempotency-Key": "once"}),
        await shop.client(WRONG)(send, event("x"), expect=401),
        await api("POST /callbacks/sendgrid", [event("x")], expect=401),
        *[await api(f"GET /api/notifications/{one}") for one in ("good", "echoed", "broken", "old")],
    ]
    dump = [sandbox.program("pg_dump"), shop.env["POSTBELL_DATABASE_URL"]]
    places = {
        "answers": str(answers),
        "metrics": get(metrics_port, "/metrics")[1],
        "database": subprocess.check_output(dump, text=True),
        "Redis": all_of_redis(shop),
        "RabbitMQ": str(queued),
        "why": await shop.cli("why", "1001", "--messages"),
    }
    assert await shop.terminate(process) == 0
    places["log"] = process.log.read_text()
    assert [place for place, text in places.items() if len(text) < 300] == []
    assert leaks(secrets, places) == []


async def test_a_server_that_refuses_a_password_is_named_without_it(shop):
    await shop.open()
    secrets = secrets_of(shop)
    processes = {
        server: shop.spawn(
            "worker", POSTBELL_LOG_LEVEL="debug", **{name: shop.env[name].replace(secrets[name], WRONG)}
        )
        for server, name in (("PostgreSQL", SERVERS[0]), ("RabbitMQ", SERVERS[2]))
    }
    processes["Redis"] = shop.spawn(
        "router",
        POSTBELL_LOG_LEVEL="debug",
        POSTBELL_REDIS_URL=shop.env[SERVERS[1]].replace(secrets[SERVERS[1]], WRONG),
    )
    await shop.emit(event("1"))
    refusals = await asyncio.gather(
        shop.cli("migrate", fails=True, POSTBELL_SECRET_KEY=WRONG, POSTBELL_AMQP_URL=f"me:{WRONG}@127.0.0.1"),
        shop.cli("migrate", fails=True, POSTBELL_DATABASE_URL=f"postgresql://me:{WRONG}%zz@127.0.0.1:1/db"),
    )
    for server, process in processes.items():
        await eventually(
            lambda server=server, process=process: f'"server":"{server}"' in process.log.read_text()
        )
    logs = {server: process.log.read_text() for server, process in processes.items()}
    assert leaks(secrets, logs | {"commands": str(refusals)}) == []
