"""A notification inside a worker, and the envelope that it came in."""

import itertools
import math
import secrets
import time
from dataclasses import dataclass, field

from aio_pika.abc import AbstractIncomingMessage

from ..config.project import Project
from ..schema.notification import Envelope, Notification, Verdict
from ..schema.recipient import phone_country
from ..store import ledger
from ..store.breakers import Route
from ..store.standing import Standing

_PROCESS = secrets.token_hex(4)
URGENT, PRIORITY, BULK = 0, 1, 2  # a job's rank
_NOT_LOOKED = Standing()
_SERIAL = itertools.count()


@dataclass(slots=True)
class Delivery:
    """One receipt of an envelope. It is acknowledged when all of its jobs are recorded."""

    message: AbstractIncomingMessage
    ledger_epoch: str | None  # in which the ledger has all of its claims, if there is one
    replayed: bool
    redeliveries: int
    unfinished: int
    received_at: float = field(default_factory=time.monotonic)


@dataclass(slots=True)
class Job:
    notification: Notification
    delivery: Delivery
    # The ledger epoch in which "no entry" is known to mean "not sent". A suspect has none yet.
    vetted_in: str | None
    rank: int
    route: Route
    standing: Standing = field(default_factory=lambda: _NOT_LOOKED)
    listed: Verdict | None = None  # what the suppression list says
    looked_at: float = -math.inf  # on the monotonic clock
    judged_at: float = 0
    refused_by: dict[str, bool] = field(default_factory=dict)  # providers: open, or just busy
    is_probe: bool = False
    cost: float | None = None  # once it has been charged
    is_covered: bool = False  # a timer stands in for its envelope during a slow call
    is_recorded: bool = False
    owner: str = field(default_factory=lambda: f"{_PROCESS}{next(_SERIAL):x}")  # names its claim


def jobs_of(envelope: Envelope, message: AbstractIncomingMessage, project: Project) -> list[Job]:
    count = message.headers.get("x-delivery-count")
    redeliveries = max(count if isinstance(count, int) else 0, int(bool(message.redelivered)))
    epoch = envelope.ledger_epoch if time.time() - envelope.published_at < ledger.LIFETIME else None
    delivery = Delivery(message, epoch, envelope.replayed, redeliveries, len(envelope.notifications))
    vetted_in = None if redeliveries or envelope.replayed else epoch
    first = envelope.notifications[0]  # they share a channel and a tier
    tier, by_country = project.tier(first.priority), project.addresses.get(first.channel) == "phone"
    rank = URGENT if tier.urgent else PRIORITY if tier.lane == "priority" else BULK
    anywhere = Route("", first.priority)
    return [
        Job(
            one,
            delivery,
            vetted_in,
            rank,
            Route(phone_country(one.address), first.priority) if by_country and one.address else anywhere,
        )
        for one in envelope.notifications
    ]
