"""Any record gives an event that PostgreSQL stores, or a rejection that quotes none of it."""

import base64
import io
import json
from decimal import Decimal

import fastavro
import msgspec
import psycopg
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from postbell.config.settings import Source
from postbell.router.arrival import Arrival
from postbell.router.avro import SchemaRegistry
from postbell.router.decode import Record
from postbell.schema.event import Rejected
from postbell.store.keyring import Keyring

from .arbitrary import MARK, as_json, changed, damaged, examples, texts, values

KEYRING = Keyring(["a key for the tests"])
PLAIN = Source(topic="t")
EVENT = {"type": "t", "id": MARK, "user_id": "9", "data": {MARK: MARK}}
OTHER_KEYS = (
    *("userId", "source", "metadata", "channels", "scheduled_at", "expiresAt", "recipient", "priority"),
    *("specversion", "data_base64", "subject", "cancelkey"),
)
MAPPINGS = [
    {"id": "value.a", "user_id": "key", "correlation_id": "headers.ce_id"},
    {"type": "value.a ~ value.b", "source": "value.b|e"},
    {"channels": "[value.a, value.gone]"},
    {"channels": "value.a|map('lower')", "scheduled_at": "value.b"},
    {"data": "{'all': value.a|map('upper'), 'one': value.gone}"},
    {"data": "{'all': value.a|map(attribute='x')|map('round')}"},
    {"data": "{value.a: value.b}"},
    {"data": "{'n': value.a * value.b, 'p': value.a ** value.b}"},
    {"data": "{'f': value.a|float, 't': '%c' % value.b}"},
    {"data": "{'h': headers, 'k': key, 'm': value.a.upper}"},
    {"data": "value[value.a][value.b].gone"},
]
SOURCES = [Source(topic="t", **{"type": "'t'"} | mapping) for mapping in MAPPINGS]
SCHEMA = fastavro.parse_schema(
    {
        "type": "record",
        "name": "Event",
        "fields": [
            {"name": "type", "type": "string"},
            {"name": "data", "type": {"type": "map", "values": ["null", "string", "double", "Event"]}},
            {
                "name": "total",
                "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
            },
            {"name": "scheduled_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
            {"name": "channels", "type": {"type": "array", "items": "string"}},
        ],
    }
)
headers = st.lists(
    st.tuples(
        st.sampled_from(
            ["ce_specversion", "ce_type", "CE_ID", "ce_subject", "ce_data_base64", "traceparent"]
        ),
        st.none() | st.binary(max_size=4) | st.sampled_from([b"\0", MARK.encode()]),
    ),
    max_size=3,
)


@pytest.fixture(scope="module")
def postgres(sandbox):
    with psycopg.connect(sandbox.env["POSTBELL_DATABASE_URL"], autocommit=True) as connection:
        yield connection


def check_rejection(postgres, rejection):
    assert str(rejection)
    assert MARK not in f"{rejection} {rejection.fields}"
    postgres.execute("SELECT %s::jsonb", [msgspec.json.encode([str(rejection), rejection.legible]).decode()])


def check(postgres, record, source=PLAIN):
    arrival = Arrival.read(record, source, KEYRING)
    if arrival.rejection:
        check_rejection(postgres, arrival.rejection)
        return
    stored = msgspec.json.encode([dict(arrival.event), record.traceparent()]).decode()
    assert postgres.execute("SELECT %s::jsonb -> 0 ->> 'type'", [stored]).fetchone() == (arrival.event.type,)


@examples(300)
@given(damaged((changed(EVENT, *OTHER_KEYS) | values).map(as_json)), st.just([]) | headers)
def test_any_record_is_stored_or_rejected(postgres, body, headers):
    check(postgres, Record("t", 0, 0, 0, body, None, headers))


@examples(400)
@given(st.sampled_from(SOURCES), values, values, st.none() | st.binary(max_size=3), headers)
@example(SOURCES[4], 5, None, None, [])
@example(SOURCES[6], None, 1, None, [])
@example(SOURCES[7], 10**400, 400, None, [])
@example(SOURCES[8], "nan", 0xD800, None, [])
@example(SOURCES[10], MARK, "inner", None, [])
def test_any_record_under_any_mapping_is_stored_or_rejected(postgres, source, a, b, key, headers):
    body = as_json({"a": a, "b": b, MARK: {"inner": {"x": 1}}})
    check(postgres, Record("t", 0, 0, 0, body, key, headers), source)


def avro(data):
    stream = io.BytesIO()
    fields = {"type": "t", "data": data, "total": Decimal("1.50"), "scheduled_at": 0, "channels": [MARK]}
    fastavro.schemaless_writer(stream, SCHEMA, fields)
    return stream.getvalue()


@examples(200)
@given(damaged(st.dictionaries(st.text(), st.none() | st.text() | st.floats(), max_size=2).map(avro)))
async def test_any_avro_value_is_stored_or_rejected(postgres, body):
    registry = SchemaRegistry(None)
    registry._schemas[1] = SCHEMA
    try:
        record = await registry.to_json(Record("t", 0, 0, 0, b"\0\0\0\0\1" + body))
    except Rejected as rejection:
        check_rejection(postgres, rejection)
    else:
        check(postgres, record)


@examples(100)
@given(st.integers(0, 2**53 - 1), st.dictionaries(texts, values, max_size=3))
def test_every_spelling_has_the_same_identity_and_content_or_is_rejected_too(user, data):
    own = {"type": "t", "id": "1", "source": "s", "user_id": str(user), "data": data}
    cloud = {"specversion": "1.0", "type": "t", "id": "1", "source": "s", "subject": str(user)}
    camel = {"data": dict(reversed(data.items())), "userId": float(user), "metadata": {"source": "s"}}
    foreign = Source(topic="t", type="'t'", id="1", source="'s'", user_id="value.who", data="value.what")
    spellings = [
        (as_json(own), [], PLAIN),
        (
            b"\xef\xbb\xbf" + json.dumps(own, ensure_ascii=False, indent=2).encode(errors="surrogatepass"),
            [],
            PLAIN,
        ),
        (as_json(camel | {"id": 1, "type": "t"}), [], PLAIN),
        (as_json(cloud | {"data": data}), [], PLAIN),
        (as_json(cloud | {"data_base64": base64.b64encode(as_json(data)).decode()}), [], PLAIN),
        (as_json(data), [(f"ce_{name}", text.encode()) for name, text in cloud.items()], PLAIN),
        (as_json({"who": user, "what": data}), [], foreign),
    ]
    arrivals = [
        Arrival.read(Record("t", 0, 0, 0, body, None, headers), source, KEYRING)
        for body, headers, source in spellings
    ]
    assert len({(one.identity, one.fingerprint) for one in arrivals}) == 1
