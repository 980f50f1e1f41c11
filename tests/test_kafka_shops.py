"""What real installations have: passwords, TLS, compression, transactions and Avro."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from aiohttp import web
from aiokafka import AIOKafkaProducer

from postbell.store.outage import Unreachable

from .harness import free_port, shipped

pytestmark = pytest.mark.usefixtures("apache_kafka")


def secured(env, mechanism, tls=True):
    return {
        "POSTBELL_KAFKA_URL": env["SANDBOX_KAFKA_SASL_TLS_URL" if tls else "SANDBOX_KAFKA_SASL_URL"],
        "POSTBELL_KAFKA_USERNAME": env["SANDBOX_KAFKA_USERNAME"],
        "POSTBELL_KAFKA_PASSWORD": env["SANDBOX_KAFKA_PASSWORD"],
        "POSTBELL_KAFKA_MECHANISM": mechanism,
        **({"POSTBELL_KAFKA_CA_FILE": env["SANDBOX_CA_FILE"]} if tls else {"POSTBELL_KAFKA_TLS": "false"}),
    }


@pytest.mark.parametrize(
    ("mechanism", "tls"), [("PLAIN", True), ("SCRAM-SHA-256", False), ("SCRAM-SHA-512", True)]
)
async def test_the_pipeline_runs_with_sasl_and_with_tls_to_every_server(shop, mechanism, tls):
    shop.env |= secured(shop.env, mechanism, tls) | {
        "POSTBELL_DATABASE_URL": shop.env["SANDBOX_DATABASE_TLS_URL"].replace(
            "/postbell?", f"/{shop.namespace}?"
        ),
        "POSTBELL_REDIS_URL": shop.env["SANDBOX_REDIS_TLS_URL"],
        "POSTBELL_AMQP_URL": shop.env["SANDBOX_AMQP_TLS_URL"],
    }
    await shop.start()
    await shop.emit(shipped("1"))
    assert await shop.settled(1) == [("1", "email", "sent", None)]
    assert await shop.runtime.database.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


async def test_a_wrong_password_or_an_untrusted_certificate_is_named(shop):
    await shop.open()
    good = secured(shop.env, "PLAIN")
    with pytest.raises(Unreachable, match="Authentication failed") as raised:
        await shop.new_runtime(**good | {"POSTBELL_KAFKA_PASSWORD": "hush-hush"}).kafka.ping()
    assert "hush-hush" not in str(raised.value)
    untrusting = shop.new_runtime(
        **good | {"POSTBELL_KAFKA_CA_FILE": ""},
        POSTBELL_REDIS_URL=shop.env["SANDBOX_REDIS_TLS_URL"].partition("?")[0],
        POSTBELL_AMQP_URL=shop.env["SANDBOX_AMQP_TLS_URL"].partition("?")[0],
    )
    for probe in (untrusting.kafka.ping, untrusting.ledger.read, untrusting.broker.ping):
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await probe()


async def test_every_codec_is_read_and_aborted_transactions_are_not(shop):
    await shop.start()
    servers = shop.env["POSTBELL_KAFKA_URL"]

    def body(name):
        return json.dumps(shipped(name, padding="compress me " * 200)).encode()

    for codec in ("gzip", "lz4", "snappy", "zstd"):
        async with AIOKafkaProducer(bootstrap_servers=servers, compression_type=codec) as producer:
            await producer.send_and_wait(shop.topic, body(codec))
    async with AIOKafkaProducer(bootstrap_servers=servers, transactional_id=shop.namespace) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(shop.topic, body("aborted"), partition=0)
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send_and_wait(shop.topic, body("committed"), partition=0)
    assert [fate[0] for fate in await shop.settled(5)] == ["committed", "gzip", "lz4", "snappy", "zstd"]


DETAILS = {
    "type": "record",
    "name": "Details",
    "fields": [
        {"name": "number", "type": ["null", "string"]},
        {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "customer_id", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
INVOICE = {
    "type": "record",
    "name": "Invoice",
    "fields": [
        *({"name": name, "type": "string"} for name in ("id", "type", "user_id")),
        {"name": "data", "type": "Details"},
    ],
}


def framed(schema_id, event_id):
    named, stream = {}, io.BytesIO()
    fastavro.parse_schema(DETAILS, named)
    data = {"number": "R-1", "total": Decimal("1000.50"), "customer_id": datetime(2027, 1, 1, tzinfo=UTC)}
    event = {"id": event_id, "type": "invoice.overdue", "user_id": "1001", "data": data}
    fastavro.schemaless_writer(stream, fastavro.parse_schema(INVOICE, named), event)
    return b"\0" + schema_id.to_bytes(4) + stream.getvalue()


async def test_avro_is_read_with_schemas_from_a_registry_that_is_waited_for(shop):
    reference = {"name": "Details", "subject": "details/value", "version": 1}
    entries = {
        "/schemas/ids/1": {"schema": json.dumps(INVOICE), "references": [reference]},
        "/subjects/details%2Fvalue/versions/1": {"schema": json.dumps(DETAILS)},
        "/schemas/ids/2": {"schemaType": "JSON", "schema": "{}"},
        "/schemas/ids/3": {"schemaType": "PROTOBUF", "schema": ""},
    }
    asked = []

    async def registry(request):
        asked.append(request.raw_path)
        assert request.headers["Authorization"] == "Basic bWU6cHc="
        if len(asked) <= 2:
            return web.Response(status=(503, 404)[len(asked) - 1], text="a proxy is restarting")
        if request.raw_path in entries:
            return web.json_response(entries[request.raw_path])
        return web.json_response({"error_code": 40403}, status=404)

    runner, port = web.ServerRunner(web.Server(registry)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        await shop.start(POSTBELL_SCHEMA_REGISTRY_URL=f"http://me:pw@127.0.0.1:{port}")
        as_json = b"\0\0\0\0\2" + json.dumps(shipped("json")).encode()
        await shop.emit(
            framed(1, "a"), framed(1, "cut")[:-3], framed(3, "x"), framed(9, "x"), as_json, framed(1, "b")
        )
        assert [fate[0] for fate in await shop.settled(6) if fate[2] == "sent"] == [
            "a",
            "a",
            "b",
            "b",
            "json",
        ]
    finally:
        await runner.cleanup()
    assert shop.count("reason = 'invalid_avro'", "events") == 3
    assert asked.count("/schemas/ids/1") == 3  # twice in vain, then once for good
    assert {call["text"] for call in await shop.simulator.calls() if "Invoice" in call["text"]} == {
        "Invoice R-1 for 1000.5 is overdue.",
        "Invoice R-1 of customer 2027-01-01T00:00:00Z is overdue.",
    }
