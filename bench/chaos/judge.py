"""Counts what went wrong. The simulators' log says what was sent; the trail may only explain it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tests.harness import Shop

from ..people import address_of
from .load import Message

# A digest's members have the fate of the digest.
_TRAIL = """
SELECT n.event_source_id, n.recipient_id, n.channel, coalesce(d.delivery_state, n.delivery_state) AS state,
       coalesce(a.count, 0) AS doubts
FROM audit.notifications n
LEFT JOIN audit.notifications d ON d.notification_id = n.digest_id
LEFT JOIN (SELECT notification_id, count(*) FROM audit.attempts WHERE outcome = 'unknown' GROUP BY 1) a
       ON a.notification_id = coalesce(n.digest_id, n.notification_id)
WHERE n.event_source_id LIKE 'ev%'
"""


class Entry(NamedTuple):
    state: str
    doubts: int  # the recorded causes for a repeat


class Count(NamedTuple):
    owed: int = 0
    lost: int = 0  # no provider has it, and the trail does not say `unknown`; or the trail denies a send
    stuck: int = 0
    unwanted: int = 0  # sent to someone who had said no
    left_unknown: int = 0
    repeated_with_cause: int = 0
    repeated_without: int = 0

    def since(self, earlier: "Count") -> "Count":
        return Count(*(now - then for now, then in zip(self, earlier, strict=True)))

    @property
    def keeps_the_promises(self) -> bool:
        return not (self.lost or self.stuck or self.unwanted or self.repeated_without)


def judge(owed: set[Message], accepted: Mapping[Message, int], trail: Mapping[Message, Entry]) -> Count:
    found = Counter(owed=len(owed), unwanted=len(accepted.keys() - owed))
    for message in owed:
        entry, calls = trail.get(message), accepted.get(message, 0)
        if entry and entry.state in ("scheduled", "queued", "retrying"):
            found["stuck"] += 1
        elif entry and entry.state == "unknown":
            found["left_unknown"] += 1
        elif not (calls and entry and entry.state in ("sent", "delivered")):
            found["lost"] += 1
        # A last call that is left unknown was followed by none, so it excuses no repeat.
        causes = max(0, entry.doubts - (entry.state == "unknown")) if entry else 0
        found["repeated_with_cause"] += min(max(0, calls - 1), causes)
        found["repeated_without"] += max(0, calls - 1 - causes)
    return Count(**found)


class Evidence:
    """What the simulators have been asked, read as it grows."""

    def __init__(self, shop: Shop) -> None:
        self._simulator = shop.simulator
        self._read_to = 0
        self.accepted_at: defaultdict[Message, list[float]] = defaultdict(list)
        self.call_times: list[float] = []

    async def read(self) -> dict[Message, int]:
        async with self._simulator.session.get("/_sim/requests", params={"since": self._read_to}) as reply:
            for call in await reply.json():
                self._read_to = call["seq"]
                self.call_times.append(call["at"])
                for event_id in re.findall(r"ev\d+", call["text"] or "") if call["accepted"] else ():
                    self.accepted_at[event_id, call["to"]].append(call["at"])
        return {message: len(times) for message, times in self.accepted_at.items()}

    def in_flight(self, moments: Iterable[float], span: float) -> int:
        """The calls that had begun no more than `span` before any of the moments."""
        moments = list(moments)
        return sum(any(0 <= moment - at <= span for moment in moments) for at in self.call_times)


def read_trail(shop: Shop) -> dict[Message, Entry]:
    return {
        (row["event_source_id"], address_of(int(row["recipient_id"][1:]), row["channel"])): Entry(
            row["state"], row["doubts"]
        )
        for row in shop.sql(_TRAIL)
    }
