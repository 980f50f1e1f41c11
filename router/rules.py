"""An event as the rules see it, and whom a rule addresses."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError

from ..config.expressions import Expression
from ..config.jinja import EvaluationError, is_null
from ..config.rules import Rule
from ..config.variables import event_variables
from ..schema.errors import summary
from ..schema.event import Event
from ..schema.fields import MAX_ID_LENGTH, parse_id
from ..schema.ids import timeless
from ..schema.notification import Origin
from ..schema.recipient import Profile
from ..store.keyring import Keyring
from ..store.secrets import full_data

NOBODY = ""  # stands in for the recipient of an event that names none
MAX_LISTED = 100_000  # each page reads the whole list again
_PAGED_ABOVE = 20  # a longer list is expanded by the scheduler, so that it does not stall the partition


@dataclass
class Occurrence:
    """An event that has its place in the trail. `event` holds the secret fields in the clear."""

    event: Event
    origin: Origin
    record_time: float | None = None  # unlike origin.occurred_at, it may lie ahead of our clock
    replayed_at: float | None = None

    @classmethod
    def restore(cls, origin: Origin, options: dict[str, Any] | None, keyring: Keyring) -> Self:
        fields = {"type": origin.type, "user_id": origin.user_id, "data": full_data(origin, keyring)}
        return cls(Event.model_validate(fields | (options or {})), origin)

    @cached_property
    def variables(self) -> dict[str, Any]:
        return event_variables(self.origin, self.event.data)

    def in_shadow(self, rule: Rule) -> bool:
        if rule.live_from:
            # What is held was live when it was routed, so only a new event or a replay is judged by its time.
            created = self.record_time or (self.replayed_at and self.origin.occurred_at)
            return bool(created and created < rule.live_from.timestamp())
        return rule.shadow


@dataclass(slots=True)
class Match:
    """A rule that applies to an event, with all that can be known before the recipients are loaded."""

    occurrence: Occurrence
    rule: Rule
    cancel_key: str | None = None
    recipients: list[str] = field(default_factory=list)
    inline: dict[str, dict[str, Any]] = field(default_factory=dict)  # profiles that came in the event
    topic: str | None = None
    left_out: set[str] = field(default_factory=set)

    def stop_keys(self) -> list[str]:
        origin = self.occurrence.origin
        return [origin.source_id or origin.id, self.cancel_key or ""]

    @property
    def is_paged(self) -> bool:
        return self.topic is not None or len(self.recipients) > _PAGED_ABOVE


def match(rule: Rule, occurrence: Occurrence) -> Match | None:
    """None if the rule's condition is false. Raises EvaluationError."""
    event = occurrence.event
    if rule.when and "recipient" not in rule.when.reads and not rule.when(occurrence.variables):
        return None
    found = Match(occurrence, rule, event.cancel_key)
    if rule.cancel_key:
        found.cancel_key = key_of(rule.cancel_key, occurrence.variables, required=True)
    if rule.leave_out:
        found.left_out = {_id(one, "leave_out") for one in _listed(rule.leave_out(occurrence.variables))}
    elif rule.topic and event.user_id:
        found.left_out = {event.user_id}
    if rule.topic:
        found.topic = key_of(rule.topic, occurrence.variables, required=True)
    elif rule.to or event.recipient is not None:
        named = rule.to(occurrence.variables) if rule.to else {"id": event.user_id} | (event.recipient or {})
        ids = dict.fromkeys(_addressed(found, index, one) for index, one in enumerate(_listed(named)))
        found.recipients = [one for one in ids if one not in found.left_out] or [NOBODY]
    else:
        found.recipients = [event.user_id or NOBODY]
    return found


def key_of(expression: Expression, variables: dict[str, Any], *, required: bool = False) -> str | None:
    value = expression(variables, required=required)
    return None if value is None and not required else _id(value, expression.key)


def _listed(value: object) -> list[object]:
    if isinstance(value, list) and len(value) > MAX_LISTED:
        raise EvaluationError(f"it lists more than {MAX_LISTED:,} recipients; use a topic or a campaign")
    return [one for one in (value if isinstance(value, list) else [value]) if not is_null(one) and one != ""]


def _id(value: object, key: str | None) -> str:
    try:
        return parse_id(value)
    except ValidationError:
        raise EvaluationError(
            f"{key}: should give text or a whole number, of up to {MAX_ID_LENGTH} characters"
        ) from None


def _addressed(found: Match, index: int, named: object) -> str:
    if not isinstance(named, dict):
        return _id(named, "to")
    given = {key: value for key, value in named.items() if not is_null(value)}
    # Someone without an id gets one that says nothing about them.
    recipient_id = _id(given.pop("id", f"inline:{timeless(found.occurrence.origin.id)[-12:]}:{index}"), "to")
    try:
        profile = Profile.model_validate({key: given[key] for key in given if key in _INLINE_FIELDS})
    except ValidationError as error:
        raise EvaluationError(f"recipient: {summary(error)}") from None
    if fields := profile.model_dump(exclude_unset=True):
        found.inline[recipient_id] = fields
    return recipient_id


_INLINE_FIELDS = set(Profile.model_fields) - {"active"}
