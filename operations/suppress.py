"""Changes to the suppression list that people make: unsubscribing, operators' edits, and imports."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ..config.columns import PROFILE_ALIASES
from ..schema.fields import Text
from ..schema.recipient import as_address, email_address, phone_number
from ..store import suppressions
from ..store.runtime import Runtime
from ..store.suppressions import Change, Kind
from .files import BadRows, Row, read_rows
from .imports import Imported, import_rows, named_fields, past_time

_ALIASES = {alias: "address" for alias, column in PROFILE_ALIASES.items() if column in ("email", "phone")} | {
    **dict.fromkeys(("email", "phone"), "address"),
    **dict.fromkeys(("time", "timestamp", "date", "created", "created_at"), "changed_at"),
}


class AddressChange(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    address: Text = Field(description="An email address or a phone number.")
    add: list[Kind] = []
    remove: list[Kind] = []

    @field_validator("address")
    @classmethod
    def _canonical(cls, address: str) -> str:
        return email_address(address) if "@" in address else phone_number(address)


async def change_suppressions(runtime: Runtime, change: AddressChange, actor: str) -> list[dict[str, Any]]:
    """Returns what is in force for the address afterwards."""
    address_hash, now = (await runtime.address_key()).hash(change.address), time.time()
    wanted = dict.fromkeys(change.remove, False) | dict.fromkeys(change.add, True)
    await suppressions.add(
        runtime.database, [Change(address_hash, kind, on, now, actor) for kind, on in wanted.items()]
    )
    rows = await suppressions.in_force(runtime.database, [address_hash])
    return [{key: row[key] for key in ("kind", "changed_at", "origin")} for row in rows]


async def listed_addresses(runtime: Runtime, addresses: Iterable[str | None]) -> list[dict[str, Any]]:
    """What the list has in force for any of them."""
    key = await runtime.address_key()
    hashes = {
        key.hash(address): "email" if "@" in address else "phone"
        for one in addresses
        if one and (address := as_address(one))
    }
    return [
        row | {"field": hashes[row["address_hash"]]}
        for row in await suppressions.in_force(runtime.database, hashes)
    ]


async def unsubscribe(runtime: Runtime, address_hash: str, notification_id: str) -> None:
    change = Change(address_hash, "unsubscribe", True, time.time(), "one-click", notification_id)
    await suppressions.add(runtime.database, [change])


async def import_suppressions(
    runtime: Runtime, path: Path, kind: Kind, *, zone: ZoneInfo | None = None, skip_bad: bool = False
) -> Imported:
    key, now = await runtime.address_key(), time.time()

    def read(row: Row) -> Change:
        fields = named_fields(row, _ALIASES)
        address = AddressChange.model_validate(
            {key: fields[key] for key in fields.keys() & {"address"}}
        ).address
        return Change(
            key.hash(address), kind, True, past_time(fields, "changed_at", zone) or now, f"import:{path.name}"
        )

    rows = read_rows(path, _ALIASES, "address")
    return await import_rows(runtime, rows, Imported(BadRows(path)), read, suppressions.add, skip_bad)
