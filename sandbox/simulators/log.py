"""The record of what the providers were asked, by which tests judge loss and duplicates."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import takewhile

import msgspec

MAX_ENTRIES = 500_000
MAX_BYTES = 1 << 30


class Entry(msgspec.Struct, gc=False):
    seq: int
    provider: str
    at: float
    status: int
    accepted: bool
    to: str | None
    headers: bytes | None  # as JSON
    body: bytes  # parsed only if somebody reads the log


class Counts(msgspec.Struct):
    requests: int = 0
    accepted: int = 0


class Log:
    def __init__(
        self, providers: Iterable[str], max_entries: int = MAX_ENTRIES, max_bytes: int = MAX_BYTES
    ) -> None:
        self.counts = {name: Counts() for name in providers}
        self._entries: deque[Entry] = deque()
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._bytes = 0
        self._seq = 0

    def add(
        self, provider: str, status: int, accepted: bool, to: str | None, headers: bytes | None, body: bytes
    ) -> None:
        self._seq += 1
        self._entries.append(Entry(self._seq, provider, time.time(), status, accepted, to, headers, body))
        self._bytes += len(body)
        while len(self._entries) > self._max_entries or self._bytes > self._max_bytes:
            self._bytes -= len(self._entries.popleft().body)
        counts = self.counts[provider]
        counts.requests += 1
        counts.accepted += accepted

    def since(self, seq: int) -> list[Entry]:
        """The entries after `seq`, oldest first."""
        return list(takewhile(lambda entry: entry.seq > seq, reversed(self._entries)))[::-1]

    def clear(self) -> None:
        """Forget everything but the sequence, so that a reader's position stays valid."""
        self._entries.clear()
        self._bytes = 0
        self.counts = {name: Counts() for name in self.counts}
