"""The keys of postbell.yaml. docs/configuration.md describes them."""

import re
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import phonenumbers
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PlainValidator,
    SecretStr,
    StringConstraints,
    field_validator,
)

from ..schema.event import Event
from ..schema.fields import Moment, Text
from ..schema.recipient import Locale, email_address
from .expressions import EventExpression, Expression, RecipientExpression, RecordExpression
from .units import DAY, HOUR, MINUTE, Duration, Rate, Rates, RateSetting, Wait, one_or_many

# These names go into routing keys, queue names and Redis keys, where a dot or a colon would split them.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Topic = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Texts = Annotated[list[Text], BeforeValidator(one_or_many, json_schema_input_type=list[Text] | Text)]
Address = Literal["email", "phone"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _start(value: object) -> object:
    return {"now": None, "earliest": "1970-01-01T00:00:00Z"}.get(str(value).lower(), value)


class Source(Section):
    """A Kafka topic, and how to read events of another shape from it."""

    topic: Topic
    start: Annotated[Moment | None, BeforeValidator(_start, json_schema_input_type=str)] = Field(
        None, description="now (when the source is first registered), earliest, or a time."
    )
    id: RecordExpression | None = None
    type: RecordExpression | None = None
    source: RecordExpression | None = None
    user_id: RecordExpression | None = None
    data: RecordExpression | None = None
    channels: RecordExpression | None = None
    scheduled_at: RecordExpression | None = None
    expires_at: RecordExpression | None = None
    correlation_id: RecordExpression | None = None

    @cached_property
    def mappings(self) -> dict[str, Expression]:
        return {name: value for name, value in self if isinstance(value, Expression)}


class Tier(Section):
    """A priority. A new one starts from the settings of transactional."""

    lane: Name = "priority"
    urgent: bool = Field(False, description="High message priority, and worker slots kept for it.")
    expires_in: Duration = DAY
    retry: list[Wait] = [0, MINUTE, 5 * MINUTE, 30 * MINUTE, 2 * HOUR]
    on_unknown: Literal["retry", "stop"] = "retry"
    over_limit: Literal["wait", "suppress"] = "wait"


_BUILT_IN_TIERS: dict[str, dict[str, Any]] = {
    "critical": {"urgent": True, "expires_in": HOUR},
    "transactional": {},
    "marketing": {"lane": "standard", "expires_in": 3 * DAY, "on_unknown": "stop", "over_limit": "suppress"},
}
_MARKETING_LIMITS = {"email": Rate(10, DAY), "phone": Rate(5, DAY), "push": Rate(50, HOUR)}


def default_limits(medium: str, tier: str) -> list[Rate]:
    """Other tiers get ten times the marketing limit, which only a runaway reaches."""
    if limit := _MARKETING_LIMITS.get(medium):
        return [limit if tier == "marketing" else Rate(limit.most * 10, limit.window)]
    return []


class NamedAddress(NamedTuple):
    name: str
    email: str


def _mailbox(text: object) -> NamedAddress:
    match = re.fullmatch(r'\s*"?(.*?)"?\s*<(.+)>\s*', str(text))
    name, email = match.groups() if match else ("", str(text))
    return NamedAddress(name, email_address(email))


def _credential(secret: SecretStr) -> SecretStr:
    # A value read from a file often ends in a line break, which no header may hold.
    text = secret.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("should be one line of ASCII text")
    return SecretStr(text)


Mailbox = Annotated[NamedAddress, PlainValidator(_mailbox, json_schema_input_type=str)]
Credential = Annotated[SecretStr, AfterValidator(_credential)]


class BreakerSettings(Section):
    failures: int = Field(20, ge=1, description="It opens once failures lead successes by this many.")
    open_for: Duration = 10.0


class ProviderSettings(Section):
    """What every provider has. Each kind adds its own keys, in its own file."""

    address: ClassVar[Address | None] = None  # the field of the recipient that it sends to
    # A template needs one part of each group, and may have no others. Without groups any part goes.
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ()

    kind: str
    timeout: Duration = 10.0
    breaker: BreakerSettings = BreakerSettings()


def _country(code: str) -> str:
    if code.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError("should be a two-letter country code such as US or GB")
    return code.upper()


class Channel(Section):
    providers: Texts = Field(min_length=1)
    limits: dict[str, Rates] = Field({}, description="For each recipient, by priority. [] lifts a limit.")
    countries: list[Annotated[str, AfterValidator(_country)]] | None = None


class Rule(Section):
    name: Text
    event: Texts = Field(min_length=1, description="Event types. * stands for any text.")
    when: RecipientExpression | None = None
    to: EventExpression | None = Field(None, description="The default is the event's user_id.")
    channels: Texts = Field(min_length=1)
    priority: str = "transactional"
    template: Text
    expires_in: Duration | None = None
    secret: Texts = Field([], description="Fields of data that are only ever stored encrypted.")
    shadow: bool = Field(False, description="Write the trail, and send nothing.")
    live_from: Moment | None = Field(None, description="Shadow for events created before this, then live.")
    ceiling: RateSetting | None = Field(None, description="Past this volume the rule's excess is held.")
    event_priorities: Texts = Field([], description="The priorities that an event may ask for.")
    event_templates: Texts = Field([], description="The templates that an event may ask for.")

    def priority_for(self, event: Event) -> str:
        return event.priority if event.priority and event.priority in self.event_priorities else self.priority

    def template_for(self, event: Event) -> str:
        asked = event.template_id
        return asked if asked and asked in self.event_templates else self.template


class RouterSettings(Section):
    batch: int = Field(1000, ge=1, le=10_000)
    session_timeout: Duration = Field(10.0, description="How long Kafka waits for a silent router.")
    intake_partitions: int = Field(6, ge=1)


class WorkerSettings(Section):
    concurrency: int = Field(400, ge=2, description="Calls at once, for each channel and lane.")
    prefetch: int = Field(100, ge=1, le=2000, description="Envelopes held, for each channel and lane.")


class Retention(Section):
    inbox: Duration = Field(30 * DAY, description="How long a repeat is recognised.")
    unrouted: Duration = Field(3 * DAY, description="How long rejected and unmatched events are replayable.")


class Settings(Section):
    namespace: Name = "postbell"
    public_url: HttpUrl | None = None
    templates: str = "templates"
    default_locale: Locale = "en"
    sources: list[Source] = []
    priorities: dict[Name, Tier] = Field({}, validate_default=True)
    providers: dict[Name, dict[str, Any]] = {}
    channels: dict[Name, Channel] = {}
    rules: list[Rule] = []
    router: RouterSettings = RouterSettings()
    worker: WorkerSettings = WorkerSettings()
    retention: Retention = Retention()

    @field_validator("priorities", mode="before")
    @classmethod
    def _over_built_in_tiers(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return _BUILT_IN_TIERS | {
            name: _BUILT_IN_TIERS.get(name, {}) | keys if isinstance(keys, dict) else keys
            for name, keys in given.items()
        }
