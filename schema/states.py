"""The states of a notification, the moves between them, and the closed lists of reasons."""

from enum import StrEnum, auto


class State(StrEnum):
    SCHEDULED = auto()
    QUEUED = auto()
    RETRYING = auto()
    SENT = auto()
    DELIVERED = auto()
    BOUNCED = auto()
    FAILED = auto()
    DEAD = auto()
    UNKNOWN = auto()
    SUPPRESSED = auto()
    DIGESTED = auto()
    EXPIRED = auto()
    CANCELLED = auto()


UNFINISHED = frozenset({State.SCHEDULED, State.QUEUED, State.RETRYING})

# What a provider reports is a fact, so it overrides a decision that raced with the call.
_REPORTED = frozenset({State.SENT, State.DELIVERED, State.BOUNCED})

# A move from a final state back to an unfinished one is a replay, and must be marked as one.
LEGAL_MOVES: dict[State, frozenset[State]] = {
    State.SCHEDULED: frozenset(State),
    State.QUEUED: frozenset(State),
    State.RETRYING: frozenset(State),
    State.SENT: frozenset({State.DELIVERED, State.BOUNCED, State.FAILED}),
    State.DELIVERED: frozenset({State.BOUNCED}),
    State.BOUNCED: frozenset(),
    State.FAILED: frozenset({State.DELIVERED, State.BOUNCED}),
    State.DEAD: _REPORTED | {State.SCHEDULED, State.QUEUED, State.SUPPRESSED},
    State.UNKNOWN: _REPORTED | {State.FAILED},
    State.SUPPRESSED: _REPORTED | {State.SCHEDULED, State.QUEUED},
    State.DIGESTED: frozenset(),
    State.EXPIRED: _REPORTED | {State.SCHEDULED, State.QUEUED},
    State.CANCELLED: _REPORTED,
}


class Reason(StrEnum):
    """Why a notification waits, or was not sent. docs/audit.md explains each."""

    # scheduled
    SCHEDULED = auto()
    AWAITING_PROFILE = auto()
    AWAITING_DIGEST = auto()
    QUIET_HOURS = auto()
    STANDING_BY = auto()
    PAUSED = auto()
    RULE_CEILING = auto()
    REPLAYED = auto()
    BREAKER_OPEN = auto()
    PROVIDER_BUSY = auto()
    OVER_BUDGET = auto()
    # scheduled or suppressed
    RATE_LIMITED = auto()
    # suppressed
    NO_RECIPIENT = auto()
    UNKNOWN_RECIPIENT = auto()
    INACTIVE_RECIPIENT = auto()
    NO_ADDRESS = auto()
    COUNTRY_NOT_ALLOWED = auto()
    CHANNEL_NOT_REQUESTED = auto()
    OPTED_OUT = auto()
    NOT_OPTED_IN = auto()
    UNSUBSCRIBED = auto()
    REPLIED_STOP = auto()
    SPAM_REPORTED = auto()
    ADDRESS_DEAD = auto()
    DEVICE_GONE = auto()
    ADJACENT_NUMBERS = auto()
    SHADOW = auto()
    NO_LONGER_MATCHES = auto()
    # queued, in its history
    RECOVERED = auto()
    # retrying
    PROVIDER_UNAVAILABLE = auto()
    PROVIDER_MISCONFIGURED = auto()
    PROVIDER_THROTTLED = auto()
    # retrying or unknown
    OUTCOME_UNKNOWN = auto()
    # failed
    PROVIDER_REFUSED = auto()
    UNDELIVERED = auto()
    # bounced
    HARD_BOUNCE = auto()
    # dead
    ATTEMPTS_EXHAUSTED = auto()
    RULE_ERROR = auto()
    MISSING_VARIABLE = auto()
    TEMPLATE_ERROR = auto()
    SECRET_UNREADABLE = auto()
    NO_ROUTE = auto()
    CRASHED_WORKER = auto()
    INTERNAL_ERROR = auto()
    # expired, cancelled
    EXPIRED = auto()
    CANCELLED = auto()
    NOT_NEEDED = auto()


class EventOutcome(StrEnum):
    ROUTED = auto()
    NO_RULE = auto()
    REJECTED = auto()


class EventReason(StrEnum):
    """Why an event gave no notification."""

    # no_rule
    NO_MATCHING_RULE = auto()
    CONDITION_FALSE = auto()
    # rejected
    INVALID_JSON = auto()
    INVALID_AVRO = auto()
    INVALID_TEXT = auto()
    INVALID_EVENT = auto()
    INVALID_PROFILE = auto()
    TOO_LARGE = auto()
    TOO_DEEP = auto()
    MAPPING_ERROR = auto()
    ID_CONFLICT = auto()
    INTERNAL_ERROR = auto()


class Outcome(StrEnum):
    """How one provider call ended."""

    ACCEPTED = auto()
    REFUSED = auto()
    THROTTLED = auto()
    UNAVAILABLE = auto()
    MISCONFIGURED = auto()
    UNKNOWN = auto()
    UNSENDABLE = auto()
