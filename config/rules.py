"""The keys of a rule. docs/rules.md describes them."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ..schema.clock import TimeOfDay, Weekday
from ..schema.event import Event
from ..schema.fields import Moment, Text
from ..schema.ids import digest
from .expressions import EventExpression, RecipientExpression
from .sections import Section, Texts, shorthand
from .units import Duration, Rates, RateSetting, one_or_many

OverLimit = Literal["wait", "suppress"]


class RuleLimit(Section):
    rate: Rates
    key: RecipientExpression | None = Field(
        None, description="What is counted. The default is the recipient."
    )
    over_limit: OverLimit | None = Field(
        None, description="The default: suppress with a key, else the tier's."
    )


class Digest(Section):
    key: RecipientExpression | None = Field(None, description="Events with the same key share a digest.")
    when: RecipientExpression | None = Field(None, description="Where it is false, send at once.")
    window: Duration | None = Field(None, description="Counted from the first event.")
    at: TimeOfDay | None = Field(None, description="In the recipient's zone.")
    day: Weekday | None = None
    template: Text | None = Field(None, description="Without one, the members' messages are joined.")

    @model_validator(mode="after")
    def _has_one_clock(self) -> Self:
        if (self.window is None) == (self.at is None) or (self.day and self.at is None):
            raise ValueError("needs either window, or at with an optional day")
        return self


class Fallback(Section):
    channel: Text
    after: Duration | None = Field(None, description="Also if no delivery is confirmed within this time.")
    unless: Literal["delivered", "read"] = Field("delivered", description="What counts as confirmed.")

    @model_validator(mode="after")
    def _has_a_deadline(self) -> Self:
        if self.unless == "read" and not self.after:
            raise ValueError("unless: read needs after")
        return self


class Cancels(Section):
    event: Text | None = Field(None, description="The type of event whose notifications are cancelled.")
    rule: Text | None = None
    key: EventExpression | None = Field(None, description="Their cancel key. The default is by recipient.")
    within: Duration | None = Field(None, description="Also covers events up to this much later.")

    @model_validator(mode="after")
    def _is_narrow(self) -> Self:
        if not (self.event or self.rule or self.key):
            raise ValueError("needs event, rule or key")
        return self


_RuleLimit = Annotated[RuleLimit, shorthand("rate", RuleLimit | str)]
_Fallback = Annotated[Fallback, shorthand("channel", Fallback | str)]
_Cancels = Annotated[Cancels, shorthand("event", Cancels | str)]


class Rule(Section):
    name: Text
    event: Texts = Field(min_length=1, description="Event types. * stands for any text.")
    when: RecipientExpression | None = None
    to: EventExpression | None = Field(None, description="Ids or profiles. The default is the event's user.")
    topic: EventExpression | None = Field(None, description="Address the subscribers of this topic.")
    leave_out: EventExpression | None = Field(
        None, description="For a topic, the default is the event's user."
    )
    channels: Texts = []
    fallback: Annotated[list[_Fallback], BeforeValidator(one_or_many, list[_Fallback] | _Fallback)] = []
    priority: str = "transactional"
    template: Text | None = None
    variants: dict[Text, Annotated[int, Field(ge=1)]] = Field({}, description="Templates and their weights.")
    category: Text | None = None
    mandatory: bool = Field(False, description="Preferences do not apply.")
    off_by_default: Texts = Field([], description="Channels that the recipient has to switch on.")
    delay: Duration | None = None
    expires_in: Duration | None = None
    digest: Digest | None = None
    limits: Annotated[list[_RuleLimit], BeforeValidator(one_or_many, list[_RuleLimit] | _RuleLimit)] = []
    ceiling: RateSetting | None = Field(None, description="Past this volume the rule's excess is held.")
    cancel_key: EventExpression | None = Field(
        None, description="By which its notifications can be cancelled."
    )
    cancels: Annotated[list[_Cancels], BeforeValidator(one_or_many, list[_Cancels] | _Cancels)] = []
    secret: Texts = Field([], description="Fields of data that are only ever stored encrypted.")
    shadow: bool = Field(False, description="Write the trail, and send nothing.")
    live_from: Moment | None = Field(None, description="Shadow for events created before this, then live.")
    event_priorities: Texts = Field([], description="The priorities that an event may ask for.")
    event_templates: Texts = Field([], description="The templates that an event may ask for.")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        faults = {
            "needs channels, or cancels": not (self.channels or self.cancels),
            "needs either template or variants": bool(self.channels)
            and bool(self.template) == bool(self.variants),
            "has both to and topic": self.to and self.topic,
            "a fallback needs channels to fall back from": self.fallback and not self.channels,
            "secret fields cannot wait in a digest": self.digest and self.secret,
            "a mandatory rule has no off_by_default": self.mandatory and self.off_by_default,
            "cancelling for a topic needs a key": self.topic and any(not one.key for one in self.cancels),
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(fault)
        return self

    @cached_property
    def all_channels(self) -> list[str]:
        return [*self.channels, *(step.channel for step in self.fallback)]

    def templates(self) -> list[str]:
        named = (self.template, *self.variants, *self.event_templates, self.digest and self.digest.template)
        return [name for name in named if isinstance(name, str)]

    def priority_for(self, event: Event) -> str:
        return event.priority if event.priority and event.priority in self.event_priorities else self.priority

    def template_for(self, asked: str | None, recipient_id: str) -> str:
        """A recipient always gets the same variant of one rule."""
        if asked and asked in self.event_templates:
            return asked
        if self.variants:
            draw = int(digest("variant", self.name, recipient_id), 16) % sum(self.variants.values())
            for name in sorted(self.variants):
                if (draw := draw - self.variants[name]) < 0:
                    return name
        return self.template or ""
