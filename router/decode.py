"""Reads the event in a Kafka record: Postbell's own shape, a CloudEvent, or what a source maps."""

import re
from base64 import b64decode
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from ..config.expressions import Expression
from ..config.jinja import EvaluationError, explain_failure, is_null
from ..config.settings import Source
from ..schema.event import Event, Rejected, parse_event, parse_json
from ..schema.states import EventReason

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_MUST_EXIST = ("id", "type", "user_id", "data")  # a mapping of these that finds nothing is an error
# A foreign shape's own `source` or `channels` means something else, so only these carry over unmapped.
_CARRIED_OVER = (*_MUST_EXIST, "userId", "correlation_id", "correlationId")


class Record(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: float
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()

    @classmethod
    def from_kafka(cls, message: Any) -> Self:
        """A record without a time gets 0."""
        timestamp = max(message.timestamp or 0, 0) / 1000
        return cls(
            message.topic,
            message.partition,
            message.offset,
            timestamp,
            message.value or b"",
            message.key,
            message.headers,
        )

    def position(self) -> tuple[str, ...]:
        """Names this one record. The time is part of it, since a recreated topic reuses offsets."""
        return self.topic, str(self.partition), str(self.offset), f"{self.timestamp:.3f}"

    def traceparent(self) -> str | None:
        for name, value in self.headers:
            if name.lower() in ("traceparent", "ce_traceparent") and value and _TRACEPARENT.fullmatch(value):
                return value.decode()
        return None


def decode(record: Record, source: Source) -> Event:
    """Raises Rejected."""
    headers = _headers(record)
    is_binary_cloud_event = "ce_specversion" in headers
    value = None if is_binary_cloud_event and not record.value else parse_json(record.value)
    fields = value
    if is_binary_cloud_event:
        attributes = {
            name.removeprefix("ce_"): text for name, text in headers.items() if name.startswith("ce_")
        }
        fields = _from_cloud_event(attributes | {"data": value})
    elif isinstance(value, dict) and "specversion" in value:
        fields = _from_cloud_event(value)
    if source.mappings:
        fields = _mapped(source, fields, record_variables(record, value))
    return parse_event(fields)


def record_variables(record: Record, value: object) -> dict[str, Any]:
    key = record.key and record.key.decode(errors="replace")
    return {"value": value, "key": key, "headers": _headers(record), "topic": record.topic}


def _headers(record: Record) -> dict[str, str]:
    return {name.lower(): (value or b"").decode(errors="replace") for name, value in record.headers}


def _from_cloud_event(event: dict[str, Any]) -> dict[str, Any]:
    data = event.get("data")
    if isinstance(encoded := event.get("data_base64"), str):
        try:
            data = parse_json(b64decode(encoded))
        except ValueError:
            raise Rejected(EventReason.INVALID_EVENT, "data_base64: is not base64") from None
    inner = data if isinstance(data, dict) else {}
    users = (
        *(event.get(name) for name in ("userid", "user_id", "userId")),
        *(inner.get(name) for name in ("user_id", "userId")),
        event.get("subject"),
    )
    # CloudEvents allows only lower-case letters and digits in the name of an extension.
    extensions = {
        name: event[squeezed]
        for name in ("correlation_id", "scheduled_at", "expires_at", "template_id", "cancel_key")
        if (squeezed := name.replace("_", "")) in event
    }
    return (
        event
        | extensions
        | {"data": data, "user_id": next((user for user in users if user is not None), None)}
    )


def _mapped(source: Source, standard: object, variables: dict[str, Any]) -> dict[str, Any]:
    known = standard if isinstance(standard, dict) else {}
    fields = {"data": variables["value"]} | {name: known[name] for name in _CARRIED_OVER if name in known}
    for name, expression in source.mappings.items():
        try:
            fields[name] = storable(expression, variables, required=name in _MUST_EXIST)
        except EvaluationError as error:
            raise Rejected(EventReason.MAPPING_ERROR, str(error)) from None
    return fields


def storable(expression: Expression, variables: dict[str, Any], *, required: bool = True) -> Any:
    """What it gives, as if that had come as JSON: it can build anything, from unchecked parts."""
    value = expression(variables, required=required)
    try:
        body = _ENCODER.encode(value)  # lazy filters inside it run only now
    except Exception as error:
        cause = explain_failure(error, expression.source, variables)
        raise EvaluationError(f"{expression.key}: {cause}") from None
    return parse_json(body)


def _null_or_list(value: object) -> object:
    if is_null(value):
        return None
    if isinstance(value, Iterable):
        return str(value) if isinstance(value, str) else list(value)
    raise EvaluationError("gives something that JSON cannot hold")


_ENCODER = msgspec.json.Encoder(enc_hook=_null_or_list)
