"""Stores receipts. Those that land in a region which is not the active one reach it through the witness."""

import time
from functools import partial
from itertools import chain, groupby

import msgspec

from ..delivery.receipts import apply_receipts
from ..schema.receipt import Receipt
from ..store.batcher import Gathering
from ..store.runtime import Runtime

_PAGE = 20


class Reception:
    """Takes providers' receipts. Twilio sends one a request, so requests that come together share a batch."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._gatherings: dict[str, Gathering[list[Receipt]]] = {}

    async def take(self, provider: str, receipts: list[Receipt]) -> None:
        """Return once they are stored, here or at the witness."""
        for receipt in receipts:
            if receipt.effect and not receipt.reported_at:  # a STOP and a START must keep their order
                receipt.reported_at = time.time()
        if provider not in self._gatherings:
            self._gatherings[provider] = Gathering(partial(self._store, provider))
        await self._gatherings[provider](receipts)

    async def _store(self, provider: str, requests: list[list[Receipt]]) -> None:
        runtime, receipts = self._runtime, list(chain.from_iterable(requests))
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
