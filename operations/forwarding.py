"""Receipts that land in a region which is not the active one reach it through the witness."""

from itertools import groupby

import msgspec

from ..delivery.receipts import apply_receipts
from ..schema.receipt import Receipt
from ..store.runtime import Runtime

_PAGE = 200


async def take_receipts(runtime: Runtime, provider: str, receipts: list[Receipt]) -> None:
    """Return once they are stored, here or at the witness."""
    if runtime.region and not runtime.region.is_held:
        sealed = runtime.keyring.seal(msgspec.json.encode(receipts), provider)  # they may hold addresses
        await runtime.region.leave_receipts(provider, sealed)
    else:
        await apply_receipts(runtime, provider, receipts)


async def collect_receipts(runtime: Runtime) -> bool:
    """Apply a page of those at the witness, and say whether there may be more. Safe to repeat."""
    if not (runtime.region and (left := await runtime.region.left_receipts(_PAGE))):
        return False
    for provider, rows in groupby(left, key=lambda row: row[1]):
        bodies = (runtime.keyring.open(sealed, provider) for *_, sealed in rows)
        receipts = [one for body in bodies for one in msgspec.json.decode(body, type=list[Receipt])]
        await apply_receipts(runtime, provider, receipts)
    await runtime.region.drop_receipts([row[0] for row in left])
    return len(left) == _PAGE
