"""Which rules an event matches, and whom each of them addresses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from ..config.jinja import EvaluationError
from ..config.settings import Rule
from ..config.variables import event_variables, recipient_variables
from ..schema.event import Event
from ..schema.fields import MAX_ID_LENGTH, Id
from ..schema.notification import Origin
from ..store.keyring import Keyring
from ..store.secrets import full_data
from ..store.trail import Stored

NOBODY = ""  # stands in for the recipient of an event that names none
MAX_LISTED_RECIPIENTS = 10_000
_IDS = TypeAdapter(list[Id])


@dataclass
class Occurrence:
    """An event that has its place in the trail. `event` holds the secret fields in the clear."""

    event: Event
    origin: Origin
    record_time: float | None = None  # unlike origin.occurred_at, it may lie ahead of our clock
    replayed_at: float | None = None

    @classmethod
    def restore(cls, stored: Stored, keyring: Keyring) -> Self:
        origin = stored.notification.event
        fields = {"type": origin.type, "user_id": origin.user_id, "data": full_data(origin, keyring)}
        return cls(Event.model_validate(fields | (stored.options or {})), origin)

    @cached_property
    def variables(self) -> dict[str, Any]:
        return event_variables(self.origin, self.event.data)


def audience(rule: Rule, occurrence: Occurrence) -> list[str]:
    """The rule's recipients, or none if its condition is false. Raises EvaluationError."""
    if rule.when and "recipient" not in rule.when.reads and not rule.when(occurrence.variables):
        return []
    if not rule.to:
        return [occurrence.event.user_id or NOBODY]
    named = rule.to(occurrence.variables)
    try:
        ids = _IDS.validate_python(
            [] if named in (None, "") else named if isinstance(named, list) else [named]
        )
    except ValidationError:
        raise EvaluationError(
            f"to: should give an id of up to {MAX_ID_LENGTH} characters, or a list"
        ) from None
    if len(ids) > MAX_LISTED_RECIPIENTS:
        raise EvaluationError(f"to: lists more than {MAX_LISTED_RECIPIENTS:,} recipients")
    return list(dict.fromkeys(ids)) or [NOBODY]


def holds_for(rule: Rule, occurrence: Occurrence, profile: dict[str, Any] | None) -> bool:
    """Whether a condition that reads the recipient is true of this one. Raises EvaluationError."""
    if rule.when and "recipient" in rule.when.reads and profile is not None:
        return bool(rule.when(occurrence.variables | recipient_variables(profile)))
    return True
