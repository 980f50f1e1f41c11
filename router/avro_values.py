"""Reads one Avro value within an event's limits. A few bytes of Avro can stand for a great deal of JSON."""

import io
import os
from decimal import Decimal
from typing import Any

import msgspec

# fastavro reads this when it is imported. Its default, ten million empty records, takes most of a gigabyte.
os.environ.setdefault("FASTAVRO_MAX_ZERO_BYTE_ITEMS", "100000")

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from ..schema.event import MAX_EVENT_BYTES, Rejected
from ..schema.states import EventReason

__all__ = ["as_json", "parse_schema"]
MAX_DECIMAL_BYTES = 256  # the time to convert one grows with the square of its length
_read_decimal = LOGICAL_READERS["bytes-decimal"]


def _short_decimal(data: bytes, *schemas: Any) -> Any:
    if len(data) > MAX_DECIMAL_BYTES:
        raise Rejected(EventReason.TOO_LARGE, f"a decimal has more than {MAX_DECIMAL_BYTES} bytes")
    return _read_decimal(data, *schemas)


LOGICAL_READERS["bytes-decimal"] = _short_decimal


def as_json(body: bytes, schema: Any) -> bytes:
    """Raises Rejected past a limit, and anything at all if the bytes do not fit the schema."""
    stream = io.BytesIO(body)
    value = schemaless_reader(stream, schema, None)
    if stream.read(1):
        raise ValueError("bytes are left over")
    room = MAX_EVENT_BYTES

    def plain(value: object) -> object:
        nonlocal room
        room -= 1 + (len(value) if isinstance(value, str) else 0)  # the least that it takes as JSON
        if room < 0:
            raise Rejected(EventReason.TOO_LARGE, f"as JSON it passes {MAX_EVENT_BYTES:,} bytes")
        if isinstance(value, dict):
            room -= sum(map(len, value))
            return {key: plain(member) for key, member in value.items()}
        if isinstance(value, list):
            return [plain(member) for member in value]
        # Decimals become numbers, so that rules can compare them, unless that would lose digits.
        if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
            return float(value) if value.as_tuple().exponent else int(value)
        return value

    return msgspec.json.encode(plain(value))
