"""The spellings in which an event may arrive."""

import base64
import json

import pytest

from postbell.config.settings import Source
from postbell.router.decode import Record, decode
from postbell.schema.event import Rejected

CLOUD = {"specversion": "1.0", "id": "7", "type": "t", "source": "s", "correlationid": "c"}


def read(value, headers=None, key=None, **mapping):
    body = value if isinstance(value, bytes) else json.dumps(value).encode()
    pairs = [(name, text.encode()) for name, text in (headers or {}).items()]
    return decode(Record("topic", 0, 0, 0, body, key, pairs), Source(topic="topic", **mapping))


@pytest.mark.parametrize(
    ("value", "headers"),
    [
        ({"id": 7, "type": "t", "source": "s", "user_id": 9.0, "correlation_id": "c", "data": {"a": 1}}, {}),
        (
            {
                "id": "7",
                "type": "t",
                "userId": "9",
                "metadata": {"source": "s", "correlationId": "c"},
                "data": {"a": 1},
            },
            {},
        ),
        (CLOUD | {"subject": "9", "data": {"a": 1}}, {}),
        (
            CLOUD | {"userid": 9, "subject": "order", "data_base64": base64.b64encode(b'{"a": 1}').decode()},
            {},
        ),
        ({"a": 1}, {f"ce_{name}": text for name, text in CLOUD.items()} | {"ce_subject": "9"}),
    ],
)
def test_every_spelling_gives_the_same_event(value, headers):
    event = read(value, headers)
    assert (event.id, event.type, event.source, event.user_id, event.correlation_id) == (
        "7",
        "t",
        "s",
        "9",
        "c",
    )
    assert event.data == {"a": 1}


def test_large_numeric_ids_keep_every_digit():
    assert (
        read(b'\xef\xbb\xbf{"type": "t", "id": 123456789012345678901234567890}').id
        == "123456789012345678901234567890"
    )


def test_text_that_only_looks_like_a_nul_or_a_surrogate_is_accepted():
    assert read({"type": "t", "data": {"x": "\\u0000 \\ud800 😀"}}).data == {"x": "\\u0000 \\ud800 😀"}


def test_a_mapping_reads_key_and_headers_and_builds_data():
    mapping = {
        "type": "headers.kind",
        "user_id": "key",
        "data": "{'n': value.n, 'gone': value.gone, 'all': value.l|map('upper')}",
    }
    event = read({"n": 1, "l": ["a"]}, {"Kind": "t"}, b"9", **mapping)
    assert (event.type, event.user_id, event.data) == ("t", "9", {"n": 1, "gone": None, "all": ["A"]})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"type": "t", "id": True}, "id: should be a valid string"),
        ({"type": "t", "id": "x" * 300}, "id: String should have at most 256 characters"),
        ({"type": "t", "data": [1]}, "data: should be a set of keys and values"),
        ({"type": "t", "scheduled_at": "2027-01-01T09:00:00"}, "scheduled_at: should have timezone info"),
        ({"type": "t", "expires_at": "9999-01-01T00:00:00Z"}, "expires_at: should be between the years"),
    ],
)
def test_a_bad_field_is_named(value, cause):
    with pytest.raises(Rejected, match=cause):
        read(value)


def test_a_nul_cannot_come_in_by_a_header():
    with pytest.raises(Rejected, match="NUL"):
        read({}, {"ce_specversion": "1.0", "ce_type": "a\0b"})


@pytest.mark.parametrize("key", ["user_id", "userId"])
def test_a_rejected_event_is_found_by_its_user_in_either_spelling(key):
    with pytest.raises(Rejected) as raised:
        read({key: 9})
    assert raised.value.legible == {"user_id": "9"}


@pytest.mark.parametrize("text", ["", "]" * 40, "{[" * 40, '"]}', "\\", '\\"[', "\n]", "é"])
def test_nesting_is_counted_exactly_whatever_the_strings_hold(text):
    def nested(levels):
        inner = text
        for level in range(levels - 2):
            inner = [text, {}, inner, text] if level % 2 else {text: text, "next": inner}
        return {"type": "t", "data": {"x": inner, "wide": [[text]] * 40}}

    assert read(nested(32)).data == nested(32)["data"]
    with pytest.raises(Rejected, match="more than 32 levels"):
        read(nested(33))
