"""The one place where a notification changes state. History and timers change in the same statement."""

from collections.abc import Iterable

from ..schema.notification import Move
from ..schema.states import LEGAL_MOVES, UNFINISHED
from . import digests
from .database import Sql, queries, uuids
from .trail import count_moves, pins, verdict_fields

_SQL = queries("transitions")
_LEGAL = "{" + ",".join(f"{old}>{new}" for old, allowed in LEGAL_MOVES.items() for new in allowed) + "}"
_UNFINISHED = "{" + ",".join(UNFINISHED) + "}"


async def transition(sql: Sql, moves: Iterable[Move]) -> list[Move]:
    """Make the moves, in order for any one notification, and return those that counted."""
    counted: list[Move] = []
    while moves:
        batch: dict[str, Move] = {}
        # One UPDATE changes a row once, so a second move of the same notification waits a round.
        moves = [move for move in moves if batch.setdefault(move.notification.id, move) is not move]
        # So does a step whose fallback is moving, or the fallback's new timer would undo the wake-up.
        steps = [key for key, move in batch.items() if move.notification.fallback_id in batch]
        moves = [*map(batch.pop, steps), *moves]
        if batch:
            moved = await sql.decode(
                list[str],
                _SQL["transition"],
                moves=[_row(batch[key]) for key in sorted(batch)],
                ids=uuids(batch),
                legal=_LEGAL,
                unfinished=_UNFINISHED,
            )
            counted += [batch[key] for key in moved]
    await digests.join(sql, counted)
    count_moves(counted)
    return counted


def _row(move: Move) -> dict[str, object]:
    notification = move.notification
    row = verdict_fields(move)
    row.update(id=notification.id, attempt=notification.attempt, failures=notification.failures)
    if call := move.call:
        row.update(
            outcome=call.outcome,
            provider=call.provider,
            called_at=call.called_at,
            seconds=call.seconds,
            message_id=call.message_id,
            call_detail=call.detail,
        )
    if move.repin:
        row["pins"] = pins(notification)
    if move.replay:
        row["replay"] = True
    if move.unchanged:
        row["unchanged"] = True
    return row
