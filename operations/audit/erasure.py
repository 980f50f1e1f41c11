"""Whose data an erasure removes."""

from msgspec import Struct

from ...store.archive import Row


class Erasure(Struct):
    recipient_id: str
    addresses: list[str]  # in lower case
    by_address: bool  # then it also covers what went to the address under another recipient's id
    as_of: float  # events that are created later are new data
    # (event, recipient) of their notifications. Once those have lost the address, nothing else leads there.
    told: set[tuple[str, str]] = set()

    def keys(self) -> list[str]:
        return [self.recipient_id, *self.addresses]

    def recipients(self) -> list[str]:
        return list({self.recipient_id, *(recipient for _, recipient in self.told)})

    def covers_event(self, event: Row) -> bool:
        return event["data"] is not None and (
            event["recipient_id"] == self.recipient_id
            or any((event["id"], one) in self.told for one in event["named"] or ())
        )

    def covers(self, notification: Row) -> bool:
        if notification["recipient_id"] == self.recipient_id:
            return True
        is_inline = (notification["terms"] or {}).get("inline")
        return (notification["address"] or "").lower() in self.addresses and bool(
            self.by_address or is_inline
        )
