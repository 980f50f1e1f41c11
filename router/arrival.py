"""A record that has been read: its identity, and the event or the reason why there is none."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec

from ..config.settings import Source
from ..schema.event import DEFAULT_SOURCE, Event, Rejected
from ..schema.ids import digest
from ..schema.states import EventReason
from ..store.keyring import Keyring
from .decode import Record, decode

_CANONICAL = msgspec.json.Encoder(order="sorted")


@dataclass(slots=True)
class Arrival:
    record: Record
    identity: str
    fingerprint: str
    event: Event | None
    rejection: Rejected | None = None

    @classmethod
    def read(cls, record: Record, source: Source, keyring: Keyring) -> Self:
        try:
            event = decode(record, source)
        except Rejected as rejection:
            return cls.rejected(record, rejection)
        if event.id is None:
            # One record is one event, whatever a changed mapping makes of it.
            return cls(record, digest("position", *record.position()), "-", event)
        identity = digest("event", event.source or DEFAULT_SOURCE, event.type, event.id, event.user_id or "")
        return cls(record, identity, next(_fingerprints(event, keyring)), event)

    @classmethod
    def rejected(cls, record: Record, rejection: Rejected) -> Self:
        return cls(record, digest("rejected", *record.position()), "-", None, rejection)

    def repeats(self, fingerprint: str | None, keyring: Keyring) -> bool:
        """Whether this has the content that was seen under its identity, perhaps before a key rotation."""
        if fingerprint == self.fingerprint:
            return True
        return bool(fingerprint and self.event and fingerprint in _fingerprints(self.event, keyring))

    def as_conflict(self) -> "Arrival":
        rejection = Rejected(EventReason.ID_CONFLICT, "this id was seen before with other content")
        return Arrival(
            self.record, digest("conflict", self.identity, self.fingerprint), "-", self.event, rejection
        )


def _fingerprints(event: Event, keyring: Keyring) -> Iterator[str]:
    return keyring.fingerprints(_CANONICAL.encode((event.data, event.options())))
