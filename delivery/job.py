"""A notification inside a worker, and the envelope that it came in."""

import itertools
import math
import secrets
import time
from dataclasses import dataclass, field

from aio_pika.abc import AbstractIncomingMessage

from ..schema.notification import Envelope, Notification, Verdict
from ..store import ledger
from ..store.standing import Standing

_PROCESS = secrets.token_hex(4)
_NOT_LOOKED = Standing()
_SERIAL = itertools.count()


@dataclass(slots=True)
class Delivery:
    """One receipt of an envelope. It is acknowledged when all of its jobs are recorded."""

    message: AbstractIncomingMessage
    ledger_epoch: str | None  # None once the ledger may have forgotten its notifications
    replayed: bool
    redeliveries: int
    unfinished: int


@dataclass(slots=True)
class Job:
    notification: Notification
    delivery: Delivery
    # The ledger epoch in which "no entry" is known to mean "not sent". A suspect has none yet.
    vetted_in: str | None
    standing: Standing = field(default_factory=lambda: _NOT_LOOKED)
    listed: Verdict | None = None  # what the suppression list says
    looked_at: float = -math.inf  # on the monotonic clock
    judged_at: float = 0
    owner: str = field(default_factory=lambda: f"{_PROCESS}{next(_SERIAL):x}")  # names its claim


def jobs_of(envelope: Envelope, message: AbstractIncomingMessage) -> list[Job]:
    count = message.headers.get("x-delivery-count")
    redeliveries = max(count if isinstance(count, int) else 0, int(bool(message.redelivered)))
    epoch = envelope.ledger_epoch if time.time() - envelope.published_at < ledger.LIFETIME else None
    delivery = Delivery(message, epoch, envelope.replayed, redeliveries, len(envelope.notifications))
    vetted_in = None if redeliveries or envelope.replayed else epoch
    return [Job(notification, delivery, vetted_in) for notification in envelope.notifications]
