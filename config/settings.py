"""The keys of postbell.yaml. docs/configuration.md describes them."""

import re
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import phonenumbers
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    PlainValidator,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)

from ..schema.clock import QuietHoursText, TimeOfDay, Weekday
from ..schema.fields import Moment, Text
from ..schema.recipient import Locale, Zone, email_address
from ..schema.states import UNFINISHED, State
from .expressions import Expression, RecordExpression
from .resilience import Adjacent, BreakerSettings, Failover, Quota, Share
from .rules import OverLimit, Rule
from .sections import Name, Section, Texts, shorthand
from .units import DAY, HOUR, MINUTE, Duration, Rate, Rates, Wait

Topic = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


def _start(value: object) -> object:
    return {"now": None, "earliest": "1970-01-01T00:00:00Z"}.get(str(value).lower(), value)


_Start = Annotated[Moment | None, BeforeValidator(_start, json_schema_input_type=str)]


class Source(Section):
    """A Kafka topic, and how to read events of another shape from it."""

    topic: Topic
    start: _Start = Field(None, description="now (when the source is first registered), earliest, or a time.")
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


class ProfileSource(Section):
    """A Kafka topic of recipients' profiles."""

    topic: Topic
    start: _Start = datetime.fromtimestamp(0, UTC)
    id: RecordExpression | None = Field(
        None, description="The default is the value's id, or the record's key."
    )
    data: RecordExpression | None = Field(None, description="The profile. The default is the whole value.")


def _off_as_none(value: object) -> object:
    return None if str(value).lower() in ("off", "none", "false") else value


class Tier(Section):
    """A priority. A new one starts from the settings of transactional."""

    lane: Name = "priority"
    urgent: bool = Field(False, description="High message priority, and worker slots kept for it.")
    expires_in: Duration = DAY
    retry: list[Wait] = [0, MINUTE, 5 * MINUTE, 30 * MINUTE, 2 * HOUR]
    on_unknown: Literal["retry", "stop"] = "retry"
    over_limit: OverLimit = "wait"
    unsubscribe: bool = Field(False, description="Its email carries one-click unsubscribe, and obeys it.")
    quiet_hours: Annotated[
        QuietHoursText | None, BeforeValidator(_off_as_none, json_schema_input_type=str)
    ] = None


_BUILT_IN_TIERS: dict[str, dict[str, Any]] = {
    "critical": {"urgent": True, "expires_in": HOUR},
    "transactional": {},
    "marketing": {
        "lane": "standard",
        "expires_in": 3 * DAY,
        "on_unknown": "stop",
        "over_limit": "suppress",
        "unsubscribe": True,
        "quiet_hours": "22:00-08:00",
    },
}
_MARKETING_LIMITS = {"email": Rate(10, DAY), "phone": Rate(5, DAY), "device": Rate(50, HOUR)}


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


class ProviderSettings(Section):
    """What every provider has. Each kind adds its own keys, in its own file."""

    # What it sends to: "email", "phone", "device", or the name of an attribute of the recipient.
    address: ClassVar[str | None] = None
    # A template needs one part of each group, and may add optional ones. Without groups any part goes.
    parts: ClassVar[tuple[tuple[str, ...], ...]] = ()
    throttles_by_address: ClassVar[bool] = False  # its 429 is about one address, not about our rate
    optional_parts: ClassVar[tuple[str, ...]] = ()

    kind: str
    timeout: Duration = 10.0
    breaker: BreakerSettings = BreakerSettings()
    quota: Annotated[Quota, shorthand("rate", Quota | str)] = Quota()

    def tiers_named(self) -> list[str]:
        return []

    def slots(self, concurrency: int) -> int:
        """The calls that one lane of a worker may have in flight."""
        return concurrency


def country_code(code: str) -> str:
    if code.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError("should be a two-letter country code such as US or GB")
    return code.upper()


_PricedCountry = Annotated[
    str, AfterValidator(lambda code: code if code == "default" else country_code(code))
]


class Cap(Section):
    """For each recipient, across all rules."""

    rate: Rates = []
    gap: Duration | None = Field(None, description="The least time between two messages.")
    priorities: Texts = Field([], description="The default is every tier that is not urgent.")


class Channel(Section):
    providers: Texts = []
    external: bool = Field(False, description="In place of providers: a consumer of your own sends it.")
    address: Text | None = Field(
        None, description="For an external channel: the recipient's field to send to."
    )
    lease: Duration = Field(60.0, description="For an external channel: how long a claim may go unreported.")
    limits: dict[str, Rates] = Field({}, description="For each recipient, by priority. [] lifts a limit.")
    weights: dict[Text, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        {}, description="The default is an even split."
    )
    failover: Failover = Failover()
    prices: dict[_PricedCountry, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        {}, description="Of a segment, by country."
    )
    budget: Rates = Field([], description="In the currency of the prices.")
    budget_reserve: Share = Field(0.1, description="The share of each budget that is for urgent tiers alone.")
    per_number: Rates | None = Field(None, description="The default is each tier's limit.")
    adjacent: Adjacent = Adjacent()
    verified_event: Text | None = Field(None, description="The type of event that says that a code was used.")
    cap: Cap | None = None
    quiet_hours: bool | None = Field(
        None, description="Whether they apply. The default is yes, except in-app."
    )
    countries: list[Annotated[str, AfterValidator(country_code)]] | None = None

    @model_validator(mode="after")
    def _has_one_sender(self) -> Self:
        if (
            self.external == bool(self.providers)
            or (self.address and not self.external)
            or self.address == "device"
        ):
            raise ValueError("needs either providers, or external: true with an optional address")
        if self.weights and (set(self.weights) != set(self.providers) or not any(self.weights.values())):
            raise ValueError("weights should name each of its providers, and not all be 0")
        if (self.budget or self.prices) and "default" not in self.prices:
            raise ValueError("prices needs a default, for the countries that it does not name")
        return self

    def shares(self) -> dict[str, float]:
        """The points out of 100 that each provider gets while all are well."""
        weights = self.weights or dict.fromkeys(self.providers, 1.0)
        return {name: 100 * weights[name] / sum(weights.values()) for name in self.providers}

    def price(self, country: str) -> float:
        return self.prices.get(country, self.prices["default"])


class StatusSink(Section):
    """Where changes of state are published."""

    topic: Topic | None = None
    webhook: Text | None = Field(None, description="The name of a webhook provider.")
    states: list[State] = [state for state in State if state not in UNFINISHED]

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if bool(self.topic) == bool(self.webhook):
            raise ValueError("needs either topic or webhook")
        return self

    @property
    def name(self) -> str:
        return f"topic:{self.topic}" if self.topic else f"webhook:{self.webhook}"


class Category(Section):
    opt_in: bool = Field(False, description="Sent only to those who have switched it on.")


class Frequency(Section):
    """When the digests of those who chose daily or weekly go, in their own zone."""

    at: TimeOfDay = 9 * 60
    day: Weekday = "monday"


class RouterSettings(Section):
    batch: int = Field(1000, ge=1, le=10_000)
    session_timeout: Duration = Field(10.0, description="How long Kafka waits for a silent router.")
    poll_interval: Duration = Field(5 * MINUTE, description="How long a blocked router keeps its partitions.")
    intake_partitions: int = Field(6, ge=1)


class WorkerSettings(Section):
    concurrency: int = Field(400, ge=2, description="Calls at once, for each provider and lane.")
    prefetch: int = Field(100, ge=1, le=2000, description="Envelopes held, for each channel and lane.")


class GatewaySettings(Section):
    """For the live clients of the in-app inbox, in each API process."""

    connections: int = Field(20_000, ge=1)
    accept_rate: int = Field(500, ge=1, description="New connections a second.")
    send_timeout: Duration = Field(10.0, description="A client that takes nothing for this long is cut off.")
    token_life: Duration = 15 * MINUTE


class CampaignSettings(Section):
    rate: float = Field(500, gt=0, description="Members a second, unless a campaign says otherwise.")
    ramp: Duration = MINUTE
    backlog: Duration = Field(5.0, description="A campaign waits while its queue is this far behind.")


def _outlasts_the_ledger(seconds: float) -> float:
    if seconds < 2 * DAY:
        raise ValueError("should be at least 2d")
    return seconds


class Regions(Section):
    lease: Duration = Field(10.0, description="How long a region sends on after it last reached the witness.")


class Retention(Section):
    trail: Annotated[Duration, AfterValidator(_outlasts_the_ledger)] = Field(
        397 * DAY, description="How long the trail stays online. The default is 13 months."
    )
    archive: Path | None = Field(
        None, description="A directory for the archive. The default is the database."
    )
    inbox: Duration = Field(30 * DAY, description="How long a repeat is recognised.")
    devices: Duration = Field(270 * DAY, description="How long a push token lives without being registered.")
    in_app: Duration = Field(180 * DAY, description="How long a message stays in the in-app inbox.")
    unrouted: Duration = Field(3 * DAY, description="How long rejected and unmatched events are replayable.")


class Settings(Section):
    namespace: Name = "postbell"
    public_url: HttpUrl | None = None
    templates: str = "templates"
    default_locale: Locale = "en"
    default_timezone: Zone = "UTC"
    sources: list[Source] = []
    profiles: list[ProfileSource] = []
    profile_wait: Wait = Field(
        10.0, description="How long an event waits for an unknown recipient's profile."
    )
    categories: dict[Text, Category] = {}
    frequency: Frequency = Frequency()
    priorities: dict[Name, Tier] = Field({}, validate_default=True)
    providers: dict[Name, dict[str, Any]] = {}
    channels: dict[Name, Channel] = {}
    rules: list[Rule] = []
    status: list[StatusSink] = []
    router: RouterSettings = RouterSettings()
    worker: WorkerSettings = WorkerSettings()
    gateway: GatewaySettings = GatewaySettings()
    campaigns: CampaignSettings = CampaignSettings()
    retention: Retention = Retention()
    regions: Regions | None = None

    @field_validator("priorities", mode="before")
    @classmethod
    def _over_built_in_tiers(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return _BUILT_IN_TIERS | {
            name: _BUILT_IN_TIERS.get(name, {}) | keys if isinstance(keys, dict) else keys
            for name, keys in given.items()
        }
