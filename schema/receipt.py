"""What providers report after the call, in one vocabulary."""

from enum import StrEnum, auto

from msgspec import Struct


class Status(StrEnum):
    SENT = auto()  # the provider has it
    DELIVERED = auto()
    BOUNCED = auto()  # the address is dead
    UNDELIVERED = auto()  # given up on, but the address may be good
    OTHER = auto()  # deferred, opened and the like: kept, and changes nothing


class Effect(StrEnum):
    """What a refusal or a receipt means for the address or the device token."""

    DEAD = auto()
    SUSPECT = auto()  # a token looks dead, but our own setup could be the cause
    SPAM = auto()
    UNSUBSCRIBE = auto()  # from marketing
    RESUBSCRIBE = auto()
    STOP = auto()  # no more texts of any kind
    START = auto()


class Receipt(Struct):
    id: str  # the same each time the provider repeats this report
    status: Status
    detail: str | None = None  # the provider's own status and code, never its words
    notification_id: str | None = None  # None for a report about an address alone
    attempt: int | None = None
    reported_at: float | None = None
    address: str | None = None
    effect: Effect | None = None
