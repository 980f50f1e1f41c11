"""Ids are UUIDv7: the millisecond an event was first seen, then a hash instead of random bits.

So a replay computes the same ids, and an id names the day partition that holds its row.
"""

from collections.abc import Collection
from hashlib import blake2b

FIRST_ID = "00000000-0000-0000-0000-000000000000"
_TIME = len("00000000-0000-")


def digest(*parts: str) -> str:
    """128 bits as hex. No part may hold a NUL, which keeps the parts apart."""
    return blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()


def event_id(first_seen_ms: int, identity: str) -> str:
    time = f"{first_seen_ms:012x}"
    return f"{time[:8]}-{time[8:]}-{_tail(identity)}"


def notification_id(event: str, rule: str, recipient: str, channel: str) -> str:
    return event[:_TIME] + _tail(digest(timeless(event), rule, recipient, channel))


def first_id_at(moment: float) -> str:
    time = f"{int(moment * 1000):012x}"
    return f"{time[:8]}-{time[8:]}-{FIRST_ID[_TIME:]}"


def span_of(ids: Collection[str]) -> dict[str, str]:
    """The first and last possible id of these ids' milliseconds. A query within them skips other days."""
    first, last = min(ids, default=FIRST_ID), max(ids, default=FIRST_ID)
    return {
        "first": first[:_TIME] + FIRST_ID[_TIME:],
        "last": last[:_TIME] + FIRST_ID[_TIME:].replace("0", "f"),
    }


def timeless(timed_id: str) -> str:
    """The hash alone. It is the same even if the transaction that chose the time was rolled back."""
    return timed_id[_TIME:]


def time_of(timed_id: str) -> float:
    """When its event was first seen."""
    return int(timed_id[:_TIME].replace("-", ""), 16) / 1000


def _tail(hashed: str) -> str:
    return f"7{hashed[:3]}-8{hashed[3:6]}-{hashed[6:18]}"
