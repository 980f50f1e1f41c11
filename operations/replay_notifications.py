"""Decides again on notifications that were missed, and hands those that can go to the scheduler."""

import time

from ..config.jinja import EvaluationError
from ..router.decide import Decision, decide
from ..router.preview import rendered
from ..router.rules import Occurrence, audience
from ..schema.notification import Move, Verdict
from ..schema.selection import Replayed, ReplayRequest
from ..schema.states import UNFINISHED, Reason, State
from ..store import trail
from ..store.keyring import Unsealable
from ..store.runtime import Runtime
from ..store.standing import Standing, look
from ..store.trail import Stored
from ..store.transitions import transition


async def replay_notifications(
    runtime: Runtime, request: ReplayRequest, uncertain: dict[str, bool], result: Replayed
) -> None:
    now = time.time()
    candidates: list[tuple[Stored, Occurrence, list[str]]] = []
    for stored in await trail.load(runtime.database, uncertain):
        if uncertain[stored.notification.id] and not request.include_uncertain:
            result.skipped["an earlier call may have gone through"] += 1
        elif isinstance(found := _recipients_today(runtime, stored, now), str):
            result.skipped[found] += 1
        else:
            candidates.append((stored, *found))
    standing = await look(runtime.database, (one for *_, ids in candidates for one in ids), profiles=True)
    plans = [
        (stored, _decide_again(runtime, stored, occurrence, ids, standing, now))
        for stored, occurrence, ids in candidates
    ]

    known = await trail.progress(runtime.database, (one.notification.id for _, made in plans for one in made))

    changed: list[Move] = []
    added: list[Move] = []
    for stored, decisions in plans:
        old = stored.notification
        # A mended rule may name other recipients than the stand-in that its error left.
        moves = {
            one.notification.id: Move(one.notification, one.verdict, repin=True)
            for one in decisions
            if one.notification.id == old.id or one.notification.id not in known
        }
        going = [move for move in moves.values() if move.verdict.state in UNFINISHED]
        if not going:
            result.skipped[_obstacle(list(moves.values()))] += 1
            continue
        result.replayed[old.rule, stored.reason or ""] += len(going)
        for move in going:
            move.verdict, move.replay = Verdict(State.SCHEDULED, Reason.REPLAYED, due_at=now), True
        own = moves.pop(old.id, Move(old, Verdict(State.SUPPRESSED, Reason.NO_LONGER_MATCHES)))
        own.notification.attempt = old.attempt
        changed.append(own)
        added += moves.values()
    if not request.dry_run:
        await runtime.prepare(runtime.project)
        async with runtime.database.transaction() as transaction:
            await transition(transaction, changed)
            await trail.write_notifications(transaction, added)


def _recipients_today(runtime: Runtime, stored: Stored, now: float) -> tuple[Occurrence, list[str]] | str:
    """The event and whom its rule addresses now, or why it cannot be replayed."""
    old = stored.notification
    rule = runtime.project.rules.get(old.rule)
    if not rule:
        return "the rule is gone"
    try:
        occurrence = Occurrence.restore(stored, runtime.keyring)
        occurrence.replayed_at = now
        recipients = audience(rule, occurrence)
    except Unsealable:
        return "its secret fields are purged"
    except EvaluationError:
        return "it would be dead (rule_error)"
    stands_in = stored.reason is Reason.RULE_ERROR and old.template_version is None
    return occurrence, [one for one in recipients if stands_in or one == old.recipient_id]


def _decide_again(
    runtime: Runtime,
    stored: Stored,
    occurrence: Occurrence,
    recipients: list[str],
    standing: Standing,
    now: float,
) -> list[Decision]:
    project, old = runtime.project, stored.notification
    decisions = [
        decision
        for recipient in recipients
        for decision in decide(occurrence, project.rules[old.rule], recipient, project, standing, now)
        if decision.notification.channel == old.channel
    ]
    for decision in decisions:
        if decision.verdict.state is State.QUEUED and isinstance(
            failure := rendered(decision.notification, occurrence, project), Verdict
        ):
            decision.verdict = failure
    return decisions


def _obstacle(decisions: list[Move]) -> str:
    if not decisions:
        return "the rule no longer matches"
    return f"it would be {decisions[0].verdict.state} ({decisions[0].verdict.reason})"
