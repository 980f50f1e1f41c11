"""A notification, the envelope it travels in, and the changes that are made to it.

Times are seconds since the epoch.
"""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct, field

from .receipt import Effect
from .states import Outcome, Reason, State

MAX_ENVELOPE_ITEMS = 100
CAMPAIGN_TOPIC = "(campaign)"  # where its members' events come from; no Kafka topic can be named so
CAMPAIGN_TIER = "marketing"


def _empty_object() -> Raw:
    return Raw(b"{}")


class Origin(Struct, omit_defaults=True, gc=False):
    """The event behind a notification."""

    id: str
    type: str
    source: str
    topic: str
    occurred_at: float
    correlation_id: str
    source_id: str | None = None
    user_id: str | None = None
    data: Raw = field(default_factory=_empty_object)  # with its secret fields masked
    sealed: str | None = None  # those fields, encrypted
    traceparent: str | None = None


class Standby(Struct, frozen=True):
    """What a fallback waits for."""

    steps: list[list[str]]  # the ids of the notifications before it, step by step
    after: float | None  # how long the last step has to be confirmed
    unless: Literal["delivered", "read"] = "delivered"


class OnDevice(Struct, frozen=True):
    """Makes a notification one device's copy of a push. Sends and retries are the copy's."""

    id: str
    provider: str
    parent_id: str  # limits, counts and fallbacks are the parent's
    generation: int  # the parent's attempt, which a replay moves on


class Terms(Struct, frozen=True, omit_defaults=True):
    """What its rule said of a notification when it was made."""

    category: str | None = None
    mandatory: bool = False
    default: Literal["on", "off", "opt_in"] = "on"  # for a recipient who has chosen nothing
    cancel_key: str | None = None
    inline: bool = False  # its profile came in the event
    template_id: str | None = None  # what the event asked for
    standby: Standby | None = None
    digest_template: bool = False  # as a digest it has its rule's template for that
    unlisted: int = 0  # the members of a digest that are only counted
    device: OnDevice | None = None
    is_parent: bool = False  # it has been split by device, and only mirrors its copies


NO_TERMS = Terms()


class Notification(Struct, omit_defaults=True, gc=False):
    """One message to one recipient on one channel, with all that a worker needs to send it."""

    id: str
    event: Origin
    rule: str
    recipient_id: str
    channel: str
    priority: str
    expires_at: float
    address: str | None = None
    template_version: str | None = None
    profile: Raw = field(default_factory=_empty_object)  # the recipient as the template sees them
    planned_at: float | None = None  # the end of a planned wait, from which its latency counts
    attempt: int = 1  # numbers the next provider call; never reused
    failures: int = 0  # the calls that count against the tier's retry list
    quiet_at: float | None = None  # when the recipient's quiet hours next begin
    terms: Terms = NO_TERMS
    fallback_id: str | None = None  # the notification that stands by for it
    members: "list[Notification]" = []  # of a digest


class Envelope(Struct):
    """One RabbitMQ message: notifications that share a routing key."""

    version: Literal[1]
    published_at: float
    ledger_epoch: str  # tells a worker whether the send ledger has been intact since
    replayed: bool  # an earlier copy may exist
    notifications: Annotated[list[Notification], Meta(min_length=1, max_length=MAX_ENVELOPE_ITEMS)]


class Verdict(Struct, frozen=True, omit_defaults=True, gc=False):
    """The state that a notification should be in, and why."""

    state: State
    reason: Reason | None = None
    detail: str | None = None  # never an address, content or a secret
    due_at: float | None = None  # sets the timer that picks it up again
    stop_id: int | None = None  # the pause whose end brings that timer forward
    digest_key: str | None = None  # the open digest that it joins, whose timer stands in for its own
    digest_id: str | None = None  # the notification that it was merged into


GO = Verdict(State.QUEUED)


class Call(Struct, omit_defaults=True, gc=False):
    """One provider call and how it ended."""

    outcome: Outcome
    provider: str | None
    called_at: float
    seconds: float | None = None
    message_id: str | None = None
    detail: str | None = None
    retry_after: float | None = None
    effect: Effect | None = None  # on the address or the token
    as_of: float | None = None
    segments: int | None = None  # of a text message
    country: str | None = None
    cost: float | None = None


class Move(Struct, gc=False):
    """A request to change a notification's state. It counts only if `attempt` is still current."""

    notification: Notification
    verdict: Verdict
    call: Call | None = None
    repin: bool = False  # store the notification's address, template, profile and expiry anew
    replay: bool = False
    unchanged: bool = False  # it only waits on, which needs no row of history
    provider: str | None = None  # for a move that is not a call's
    copies: "list[Move]" = []  # for the devices, made if this move counts
