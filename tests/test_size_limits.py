"""Past each limit in docs/limits.md comes a refusal, from a process that could not afford to do otherwise."""

import gzip
import io
import json
import subprocess
import sys

import fastavro
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from postbell.operations.keys import create_key

from .harness import eventually, free_port, note, shipped

CAP = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2)\n"
COMMAND = "from postbell.cli.main import main; main()"
HUGE = 10**10


def capped(script, given):
    """What `attempt` gives or refuses for each item, in a process with little memory."""
    loop = """
import json, sys
from postbell.schema.errors import PostbellError
for item in json.load(sys.stdin):
    try:
        print(json.dumps(attempt(item)))
    except PostbellError as error:
        print(json.dumps(str(error)))
"""
    done = subprocess.run(
        [sys.executable, "-c", CAP + script + loop],
        input=json.dumps(list(given)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def unexpected(expected, answers):
    return {
        key: answer
        for (key, cause), answer in zip(expected.items(), answers, strict=True)
        if cause not in answer
    }


BUILDS, DIGITS, LOOPS = "builds more than 50,000,000", "more than 4,000 digits", "loops more than 200,000"
TEMPLATES = {
    "{{ data.text * 3 }}": "longer than 2,000,000 characters",
    "{% for a in data.list %}" + "x" * 20_000 + "{% endfor %}": "longer than 2,000,000 characters",
    "{% set all %}{% for a in data.list %}{{ data.text }}{% endfor %}{% endset %}": BUILDS,
    "{% for a in data.list %}{% for b in data.list %}{% endfor %}{% endfor %}": LOOPS,
    "{% for a in range(data.n) %}{% endfor %}": "OverflowError",
    "{{ data.list|select('in', data.list|reverse|list)|list }}": "computes for more than 2 seconds",
    "{% set ns = namespace(s='x') %}{% for a in data.list %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}": BUILDS,
    "{% set ns = namespace(s='x') %}{% for a in data.list %}{% set ns.s = ns.s + ns.s %}{% endfor %}": BUILDS,
    "{% set ns = namespace(n=3) %}{% for a in data.list %}{% set ns.n = ns.n * ns.n %}{% endfor %}": DIGITS,
    "{{ 9 ** data.n }}": DIGITS,
    "{{ 9 ** (9 ** 9) }}": DIGITS,
    "{{ 1.5|round(data.n, 'ceil') }}": DIGITS,
    "{{ '1e-9999999999'|number }}": "not a number",
    **{
        "{{ " + expression + " }}": BUILDS
        for expression in (
            "'*' * data.n",
            "[data.text] * 1000",
            f"'x'|center({HUGE})",
            "'x'|center(width=data.n)",
            "'x'.ljust(data.n)",
            "'x'.zfill(data.n)",
            "'a\tb'.expandtabs(data.n)",
            "'a\nb'|indent(data.n)",
            "'%*d'|format(data.n, 1)",
            f"'%.{HUGE}f' % 1",
            "'{:{}}'.format(1, data.n)",
            "'{x:{n}}'.format_map({'x': 1, 'n': data.n})",
            "data.text|replace('x', data.text)",
            "data.text.replace('x', data.text)",
            "data.text.translate({120: data.text})",
            "data.list|join(data.text)",
            "data.text.join(data.list|map('string'))",
            "data.list|map('center', 100000)|list",
            "[1]|batch(data.n, 0)|list",
            "[1]|slice(data.n)|list",
            "[1]|tojson(data.n)",
            "data.text|wordwrap(1)",
            "(')' * 100000 ~ 'a)')|urlize",
            "(1).to_bytes(data.n, 'big')",
        )
    },
    # Each render starts afresh, and large honest work fits.
    "{% for a in data.list %}{{ '{:>6}'.format(a) }}{% endfor %}": " 39999",
    "{{ '{:{}}|'.format(data.n, 12) ~ '%s|%3d'|format(data.n, 1) }}": f" {HUGE}|{HUGE}|  1",
}


def test_a_template_stops_at_its_limits_whatever_the_data_asks_for():
    script = f"""
from postbell.config.message import MessageTemplate, TemplateSource
data = dict(n={HUGE}, text="x" * 900_000, list=list(range(40_000)))
def attempt(text):
    template = MessageTemplate(TemplateSource("t", "en", "sms", dict(text=text)))
    return template.render(dict(data=data, recipient=dict(locale=None)))["text"][-100:]
"""
    assert unexpected(TEMPLATES, capped(script, TEMPLATES)) == {}


def test_a_joined_digest_shows_the_members_that_fit_and_counts_the_rest():
    script = """
from postbell.config.compose import _joined
from postbell.config.message import MessageTemplate, TemplateSource
def attempt(members):
    parts = dict(subject="s", text="t", html="{{ '😀' * 900_000 }}")
    template = MessageTemplate(TemplateSource("t", "en", "email", parts))
    return _joined([(template, dict(data={}))] * members, members)["text"]
"""
    assert capped(script, [200]) == ["t\n\nt (+198)"]


def test_yaml_aliases_cannot_multiply_without_end(tmp_path):
    def doubling(first, line):
        return f"a0: &a0 {first}\n" + "".join(
            f"a{n + 1}: &a{n + 1} {line.replace('@', f'*a{n}')}\n" for n in range(60)
        )

    contents = {
        doubling("x", "[@, @]"): "more than 100,000 keys and values",
        doubling("{}", "{<<: @, <<: @}"): "more than 100,000 keys and values",
        doubling("x" * 10_000, "[@, @]"): "10,000,000 characters",
        "a: " + "[" * 1000: "nested too deeply",
    }
    script = f"""
from pathlib import Path
from postbell.config.document import Document
def attempt(content):
    (path := Path({str(tmp_path / "postbell.yaml")!r})).write_text(content)
    return Document(path).content
"""
    assert unexpected(contents, capped(script, contents)) == {}


def test_a_file_is_refused_before_an_endless_line_row_or_list_is_held(tmp_path):
    def file(name, content, size=None):
        with (tmp_path / name).open("w") as written:
            written.write(content)
            written.truncate(size)  # a hole, which takes no disk
        return str(tmp_path / name)

    files = {
        file("line", "id\n", 2 << 30): "line 2: longer than 50,000,000 characters",
        file(
            "list", "[\n" + f'{{"id": "{"x" * 100_000}"}},\n' * 510
        ): "a JSON document longer than 50,000,000",
        file("cell", "id\n" + "x" * 200_000): "line 2: a cell is longer than 131,072 characters",
        file("heading", "id," + "x" * 200_000): "line 1: a cell is longer than 131,072 characters",
        file("row", "id\n" + '"\n",' * 300_000): "line 2: the row is longer than 1,048,576 characters",
        file("wide", ",".join(["id", *map(str, range(100_000)), "id"])): "two columns mean id",
        file("object", json.dumps({"id": "x" * 2**20})): "the limit is 1,048,576",
        file("deep", '{"id": ' + "[" * 100_000 + "]" * 100_000 + "}"): "nested more than 32 levels",
    }
    script = """
from pathlib import Path
from postbell.operations.campaigns.audience import ids_in_file
def attempt(name):
    return list(ids_in_file(Path(name)))
"""
    assert unexpected(files, capped(script, files)) == {}


def count(number):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, "long", number)
    return stream.getvalue()


def array_of(*fields):
    return {"type": "array", "items": {"type": "record", "name": "Item", "fields": list(fields)}}


AVRO = [  # a schema, a value, and why it is rejected
    ("string", count(HUGE), "invalid_avro"),
    ({"type": "array", "items": "long"}, count(HUGE), "invalid_avro"),
    (array_of(), count(9_000_000) + b"\0", "invalid_avro"),
    (array_of({"name": "n" * 10_000, "type": "boolean"}), count(100_000) + bytes(100_001), "too_large"),
    (
        {"type": "bytes", "logicalType": "decimal", "precision": 9},
        count(900_000) + b"1" * 900_000,
        "too_large",
    ),
    (
        {"type": "record", "name": "N", "fields": [{"name": "n", "type": ["null", "N"]}]},
        b"\2" * 100_000,
        "invalid_avro",
    ),
]


@pytest.fixture
async def registry():
    async def schema(request):
        return web.json_response({"schema": json.dumps(AVRO[int(request.match_info["id"])][0])})

    app = web.Application()
    app.router.add_get("/schemas/ids/{id}", schema)
    async with TestServer(app) as server:
        yield str(server.make_url(""))


async def test_a_running_postbell_refuses_what_is_too_large_and_serves_the_next_event(shop, registry):
    shop.add_rule("listed", "listed", to="data.people")
    shop.add_rule("stars", "stars", when="'*' * data.n")
    await shop.open()
    port = free_port()
    program = (sys.executable, "-c", CAP + COMMAND)
    process = shop.spawn("run", "--port", str(port), program=program, POSTBELL_SCHEMA_REGISTRY_URL=registry)
    shop.api_url = f"http://127.0.0.1:{port}"
    api = shop.client(await create_key(shop.runtime.database, "key", ["send"]))
    await eventually(lambda: api.answers("/health/live"))

    send = "POST /api/notifications"
    await api(send, gzip.compress(bytes(20 << 20)) * 50, headers={"Content-Encoding": "gzip"}, expect=413)
    await api(send, [shipped("1")] * 1001, expect=413)
    await api(send, shipped("1", data={"text": "x" * 2**20}), expect=413)
    await api(send, b"[" * 1_000_000, expect=400)
    form = gzip.compress(b"a&" * 5_000_000)
    await api("POST /callbacks/twilio", form, headers={"Content-Encoding": "gzip"}, expect=401)

    records = [(b"\0" + number.to_bytes(4) + body, why) for number, (_, body, why) in enumerate(AVRO)] + [
        (b"[" * 500_000, "too_deep"),
        (json.dumps({"type": "t", "channels": [0] * 300_000}).encode(), "invalid_event"),
    ]
    await shop.emit(*(record for record, _ in records))
    await shop.emit(
        note("listed", kind="listed", people=list(range(100_001))),
        note("stars", kind="stars", n=HUGE),
        shipped("ok"),
    )
    assert await shop.settled(len(records) + 3) == [
        ("listed", "email", "dead", "rule_error"),
        ("ok", "email", "sent", None),
        ("stars", "email", "dead", "rule_error"),
    ]
    listed, _, stars = shop.notifications()
    assert "more than 100,000 recipients" in listed["detail"]
    assert BUILDS in stars["detail"]
    rejected = shop.sql("SELECT * FROM audit.events WHERE outcome = 'rejected' ORDER BY kafka_offset")
    assert [row["reason"] for row in rejected] == [why for _, why in records]
    assert "MemoryError" not in f"{rejected} {process.log.read_text()}"
    assert await shop.terminate(process) == 0
