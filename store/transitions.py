"""The one place where a notification changes state. History and timers change in the same statement."""

from collections.abc import Collection, Sequence

from ..schema.ids import span_of
from ..schema.notification import Move, Verdict
from ..schema.states import LEGAL_MOVES, UNFINISHED, Reason, State
from . import digests, trail
from .database import Sql, queries, uuids
from .trail import count_moves, pins, verdict_fields

_SQL = queries("transitions")
_LEGAL = "{" + ",".join(f"{old}>{new}" for old, allowed in LEGAL_MOVES.items() for new in allowed) + "}"
_RANKING = "{delivered,sent,queued,retrying,scheduled,unknown,dead,expired,failed,bounced,cancelled}"
_UNFINISHED = "{" + ",".join(UNFINISHED) + "}"


async def transition(sql: Sql, moves: Sequence[Move]) -> list[Move]:
    """Make the moves, in order for any one notification, and return those that counted."""
    parents = {device.parent_id for move in moves if (device := move.notification.terms.device)}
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
    await trail.write_notifications(sql, [copy for move in counted for copy in move.copies])
    count_moves(counted)
    await mirror_copies(sql, parents)  # even for moves that did not count: a crash may have come between
    return counted


async def mirror_copies(sql: Sql, parents: Collection[str]) -> None:
    """Give each push the state of the device that got furthest."""
    if not parents:
        return
    # The lock comes first, so that of two transactions with a device each, the second sees the first's.
    stored = {one.notification.id: one for one in await trail.load_bare(sql, parents, lock=True)}
    rows = await sql.rows(_SQL["best_copies"], ids=uuids(parents), ranking=_RANKING, **span_of(parents))
    moves = [
        Move(parent.notification, Verdict(State(state), reason and Reason(reason), detail), provider=provider)
        for key, generation, state, reason, detail, provider in rows
        if (parent := stored.get(key)) and parent.notification.attempt == generation and parent.state != state
    ]
    await transition(sql, moves)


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
        if call.segments:
            row.update(segments=call.segments, country=call.country, cost=call.cost and round(call.cost, 6))
    if move.provider:
        row["provider"] = move.provider
    if device := notification.terms.device:
        row["parent_id"] = device.parent_id
    if move.repin:
        row["pins"] = pins(notification)
    if move.replay:
        row["replay"] = True
    if move.unchanged:
        row["unchanged"] = True
    return row
