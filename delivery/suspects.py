"""A suspect is redelivered, replayed, or older than the ledger's data. Only for these is the trail read."""

from enum import Enum, auto

from ..schema.notification import Call, Verdict
from ..schema.states import Outcome, State
from ..store.ledger import Claim, Reading
from ..store.trail import Progress


class Step(Enum):
    SEND = auto()
    DROP = auto()  # the trail has moved on


def resolve(
    attempt: int,
    entry: Claim | Call | None,
    trail: Progress | None,
    reading: Reading,
    lease: float,
    *,
    redelivered_past_ledger: bool = False,
    replayed: bool = False,
) -> Step | Call | Verdict:
    """What to do with a suspect: a step, a call to record, or a wait. Pure."""
    if isinstance(entry, Call):
        return entry
    if trail is None or trail.attempt != attempt:
        return Step.DROP
    if isinstance(entry, Claim):
        if entry.lease_end > reading.now:
            return Verdict(State.QUEUED, due_at=entry.lease_end)  # its holder may be dead
        return Call(
            Outcome.UNKNOWN, entry.provider, entry.made_at, detail="the worker died or stalled in the call"
        )
    if trail.state is not State.QUEUED:
        return Step.DROP
    if redelivered_past_ledger:
        return Call(Outcome.UNKNOWN, None, reading.now, detail="redelivered, and the send ledger was lost")
    settled_at = float(reading.epoch) + lease
    if (replayed or trail.has_twin) and reading.now < settled_at:
        return Verdict(State.QUEUED, due_at=settled_at)  # a claim lost with the ledger may still be live
    return Step.SEND
