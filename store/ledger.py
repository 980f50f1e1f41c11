"""The send ledger in Redis. It decides which worker makes a call, and remembers how the call ended."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from ..schema.notification import Call, Notification
from ..schema.states import Outcome
from .redis import Redis, packed_field

LIFETIME = 24 * 3600
_CODES = {
    Outcome.ACCEPTED: "1",
    Outcome.REFUSED: "2",
    Outcome.THROTTLED: "3",
    Outcome.UNAVAILABLE: "4",
    Outcome.MISCONFIGURED: "5",
    Outcome.UNKNOWN: "6",
    Outcome.UNSENDABLE: "7",
}
_OUTCOMES = {code: outcome for outcome, code in _CODES.items()}


class Claim(NamedTuple):
    made_at: float
    lease_end: float
    provider: str


class Reading(NamedTuple):
    epoch: str  # changes whenever entries may have been lost; it is the time of that, as text
    now: float  # on Redis's clock, as are the times of a claim
    entries: list[Claim | Call | None]


def _key(notification: Notification) -> str:
    return packed_field(f"{notification.id}:{notification.attempt}")


def _entry(stored: str | None, now: float) -> Claim | Call | None:
    if not stored:
        return None
    if stored.startswith("{"):
        return msgspec.json.decode(stored, type=Call)
    if stored in _OUTCOMES:
        return Call(_OUTCOMES[stored], None, now)
    _owner, made_at, lease_end, provider = stored.split()
    return Claim(float(made_at), float(lease_end), provider)


class Ledger:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.epoch = ""  # as last heard

    async def read(self, notifications: Iterable[Notification] = ()) -> Reading:
        return await self._run(read=[_key(notification) for notification in notifications])

    async def claim(
        self, epoch: str, provider: str, lease: float, claims: Sequence[tuple[Notification, str]]
    ) -> Reading:
        """Claim each (notification, owner). No entry in the reading means that it is ours.

        Nothing is claimed if the epoch has changed.
        """
        keys, owners = [_key(one) for one, _ in claims], [owner for _, owner in claims]
        return await self._run(epoch=epoch, provider=provider, lease=lease, claim=keys, owners=owners)

    async def release(self, claims: Sequence[tuple[Notification, str]]) -> None:
        """Give up each (notification, owner) whose call was never started."""
        await self._run(release=[_key(one) for one, _ in claims], owners=[owner for _, owner in claims])

    async def settle(self, calls: Iterable[tuple[Notification, Call]]) -> None:
        entries = ((_key(sent), msgspec.json.encode(call).decode()) for sent, call in calls)
        await self._run(settle=list(chain.from_iterable(entries)))

    async def retire(self, calls: Iterable[tuple[Notification, Call]]) -> None:
        """Keep only the outcome of calls that the trail has."""
        if outcomes := {_key(sent): _CODES[call.outcome] for sent, call in calls}:
            await self._run(retire=outcomes)

    async def start_over(self) -> None:
        """Make every envelope that exists a suspect. The epoch is backdated, since no claim is live."""
        await self._run(start_over=LIFETIME)

    async def adopt(self, envelope_id: str, *, is_first_delivery: bool) -> str | None:
        """For an envelope from an earlier epoch: this epoch, if no worker had it before this began."""
        self.epoch, is_adopted = await self._redis.run(
            "ledger", lifetime=str(LIFETIME), envelope=envelope_id, is_first=is_first_delivery
        )
        return self.epoch if is_adopted else None

    async def _run(self, **request: object) -> Reading:
        self.epoch, now, entries = await self._redis.run("ledger", lifetime=str(LIFETIME), **request)
        return Reading(self.epoch, now, [_entry(stored, now) for stored in entries])
