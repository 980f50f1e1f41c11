"""The event: what upstream systems send, and the limits on it."""

import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field, ValidationError

from .errors import Location, PostbellError, problems, summary
from .fields import Id, Moment, Text, parse_id
from .states import EventReason

MAX_EVENT_BYTES = 1024 * 1024
MAX_DEPTH = 32
DEFAULT_SOURCE = "default"

# An escaped backslash, a whole surrogate pair, or (captured) half of one.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_ANY_ESCAPE = re.compile(rb"\\.")
_ONLY_MARKS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'[]{}"'))


class Rejected(PostbellError):
    """An event that cannot be routed. The message names the cause and quotes nothing of the body."""

    def __init__(self, reason: EventReason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.fields: list[tuple[Location, str]] = []  # the fields at fault, if it is about fields
        self.legible: dict[str, str] = {}  # those of the event's ids that could be read


def _blank_as_absent(value: object) -> object:
    return None if value == "" else value


OptionalId = Annotated[Id | None, BeforeValidator(_blank_as_absent)]


class Event(BaseModel):
    """A business event. Keys that are not listed here are ignored."""

    type: Text = Field(description="What happened, such as order.shipped. Rules match on it.")
    id: OptionalId = Field(None, description="With source, type and user_id, the event's identity.")
    source: OptionalId = Field(None, validation_alias=AliasChoices("source", AliasPath("metadata", "source")))
    user_id: OptionalId = Field(None, validation_alias=AliasChoices("user_id", "userId"))
    data: Annotated[dict[str, Any], BeforeValidator(lambda data: {} if data is None else data)] = Field(
        default_factory=dict, description="What rules and templates read."
    )
    channels: list[Text] | None = Field(
        None, fail_fast=True, description="Narrows the channels of the matching rules."
    )
    scheduled_at: Moment | None = Field(None, validation_alias=AliasChoices("scheduled_at", "scheduledAt"))
    expires_at: Moment | None = Field(None, validation_alias=AliasChoices("expires_at", "expiresAt"))
    correlation_id: OptionalId = Field(
        None,
        validation_alias=AliasChoices(
            "correlation_id",
            "correlationId",
            AliasPath("metadata", "correlationId"),
            AliasPath("metadata", "correlation_id"),
        ),
    )
    recipient: dict[str, Any] | None = Field(None, description="A profile, for someone who has none stored.")
    cancel_key: OptionalId = Field(None, validation_alias=AliasChoices("cancel_key", "cancelKey"))
    priority: OptionalId = Field(None, description="Counts only where the rule has event_priorities.")
    template_id: OptionalId = Field(
        None,
        validation_alias=AliasChoices("template_id", "templateId"),
        description="Counts only where the rule has event_templates.",
    )

    def options(self) -> dict[str, Any]:
        """What steers the event besides its identity and data, as JSON values."""
        given = _OPTIONS & self.model_fields_set
        return {name: value for name in given if (value := getattr(self, name)) is not None} if given else {}


_OPTIONS = {"channels", "scheduled_at", "expires_at", "priority", "template_id", "recipient", "cancel_key"}
_LEGIBLE = {"id": "id", "type": "type", "user_id": "userId", "correlation_id": "correlationId"}


def parse_event(fields: object) -> Event:
    try:
        return Event.model_validate(fields)
    except ValidationError as error:
        rejection = Rejected(EventReason.INVALID_EVENT, summary(error)[:500])
        rejection.fields = list(problems(error))
    if isinstance(fields, dict):
        for name, other in _LEGIBLE.items():
            with suppress(ValidationError):
                rejection.legible[name] = parse_id(fields.get(name, fields.get(other)))
    raise rejection


def parse_json(body: bytes) -> Any:
    """Decode JSON that is within the limits and that PostgreSQL can store."""
    if len(body) > MAX_EVENT_BYTES:
        raise Rejected(EventReason.TOO_LARGE, f"{len(body):,} bytes; the limit is {MAX_EVENT_BYTES:,}")
    try:
        value = msgspec.json.decode(body.decode("utf-8-sig"))
    except RecursionError:
        raise _too_deep() from None
    except UnicodeDecodeError:
        raise Rejected(EventReason.INVALID_TEXT, "the text is not UTF-8") from None
    except msgspec.MsgspecError as error:
        if _holds_lone_surrogate(body):
            raise Rejected(EventReason.INVALID_TEXT, "a string holds a lone surrogate") from None
        raise Rejected(EventReason.INVALID_JSON, f"not JSON: {error}" if body else "it is empty") from None
    # Most bodies have too few brackets to be too deep, and no NUL, so they are never walked.
    if b"\\u0000" in body:
        check_value(value)
    elif body.count(b"{") + body.count(b"[") > MAX_DEPTH:
        _check_depth(body)
    return value


def _check_depth(body: bytes) -> None:
    """On the brackets of valid JSON, which takes a third of the time of walking its values."""
    marks = _ANY_ESCAPE.sub(b"", body).translate(*_ONLY_MARKS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])  # those outside strings
    for _ in range(MAX_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return
    raise _too_deep()


def check_value(value: object, depth: int = 1) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise Rejected(EventReason.INVALID_TEXT, "a string holds a NUL character")
    elif isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise _too_deep()
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            check_value(member, depth + 1)


def _holds_lone_surrogate(body: bytes) -> bool:
    return any(match[1] for match in _ESCAPES.finditer(body))


def _too_deep() -> Rejected:
    return Rejected(EventReason.TOO_DEEP, f"nested more than {MAX_DEPTH} levels deep")
