"""Records the outcomes of calls, with what they say about addresses and tokens. Safe to repeat."""

from collections.abc import Sequence
from contextlib import suppress

from ..schema.notification import Move
from ..schema.receipt import Effect
from ..store import devices, suppressions
from ..store.devices import Ending
from ..store.outage import Unreachable
from ..store.runtime import Runtime
from ..store.suppressions import KIND_OF_EFFECT, Change
from ..store.transitions import transition


async def record(runtime: Runtime, moves: Sequence[Move]) -> list[Move]:
    """Returns the moves that counted."""
    endings, changes = [], []
    for move in moves:
        notification, call = move.notification, move.call
        if not (call and call.effect and notification.address):
            continue
        as_of = call.as_of or call.called_at
        if device := notification.terms.device:
            dead = call.effect is Effect.DEAD
            endings.append(
                Ending(
                    device.id,
                    notification.recipient_id,
                    "retired" if dead else "disabled",
                    call.detail,
                    as_of,
                )
            )
        elif call.effect in KIND_OF_EFFECT:
            address_hash = (await runtime.address_key()).hash(notification.address)
            changes.append(
                Change(
                    address_hash, *KIND_OF_EFFECT[call.effect], as_of, call.provider or "", notification.id
                )
            )
    await devices.end(runtime.database, endings)
    await suppressions.add(runtime.database, changes)
    counted = await transition(runtime.database, moves)
    with suppress(Unreachable):  # it only saves memory
        await runtime.ledger.retire((move.notification, move.call) for move in moves if move.call)
    return counted
