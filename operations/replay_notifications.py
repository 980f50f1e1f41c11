"""Decides again on notifications that were missed, and hands those that can go to the scheduler."""

import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..config.jinja import EvaluationError
from ..config.project import Project
from ..router.decide import Decision, assess, decide, rendered
from ..router.rules import Match, Occurrence, match
from ..schema.notification import Move, Verdict
from ..schema.selection import Replayed, ReplayRequest
from ..schema.states import UNFINISHED, Reason, State
from ..store import timers, trail
from ..store.keyring import Keyring, Unsealable
from ..store.runtime import Runtime
from ..store.standing import Standing, look_up, stop_keys
from ..store.timers import NewTimer
from ..store.topics import Cursor
from ..store.trail import Stored
from ..store.transitions import transition
from .release import case_of

_SUPERSEDED = Verdict(State.SUPPRESSED, Reason.NO_LONGER_MATCHES)


@dataclass
class _Writes:
    changed: list[Move] = field(default_factory=list)
    added: list[Move] = field(default_factory=list)
    fan_outs: list[NewTimer] = field(default_factory=list)


async def replay_notifications(
    runtime: Runtime, request: ReplayRequest, uncertain: dict[str, bool], result: Replayed
) -> None:
    project, now, writes = runtime.project, time.time(), _Writes()
    candidates: list[tuple[Stored, Match]] = []
    for stored in await trail.load(runtime.database, uncertain):
        old = stored.notification
        if uncertain[old.id] and not request.include_uncertain:
            result.skipped["an earlier call may have gone through"] += 1
        elif isinstance(found := _match_today(stored, project, runtime.keyring, now), str):
            result.skipped[found] += 1
        elif found.is_paged:
            result.replayed[old.rule, f"{stored.reason}, for a whole audience"] += 1
            writes.changed.append(Move(old, _SUPERSEDED))
            writes.fan_outs.append(
                Cursor(now, replayed_at=now).as_timer(old.event.id, old.rule, old.priority)
            )
        else:
            candidates.append((stored, found))
    recipients = (one for _, found in candidates for one in found.recipients)
    keys = [
        key for stored, found in candidates for key in (*found.stop_keys(), *stop_keys(stored.notification))
    ]
    standing = await look_up(runtime.database, recipients, keys, profiles=True)
    plans = [
        (stored, _decide_again(stored, found, project, standing, runtime.keyring, now))
        for stored, found in candidates
    ]
    known = await trail.progress(runtime.database, (one.notification.id for _, made in plans for one in made))

    for stored, decisions in plans:
        old = stored.notification
        moves = {
            one.notification.id: one
            for one in decisions
            if one.notification.id == old.id or one.notification.id not in known
        }
        going = [move for move in moves.values() if move.verdict.state in UNFINISHED]
        if not going:
            fates = [f"it would be {move.verdict.state} ({move.verdict.reason})" for move in moves.values()]
            result.skipped[fates[0] if fates else "the rule no longer matches"] += 1
            continue
        result.replayed[old.rule, stored.reason or ""] += len(going)
        for move in going:
            move.verdict, move.replay = Verdict(State.SCHEDULED, Reason.REPLAYED, due_at=now), True
        own = moves.pop(old.id, Decision(old, _SUPERSEDED))
        own.notification.attempt = old.attempt
        writes.changed.append(own)
        writes.added += moves.values()
    if not request.dry_run:
        await runtime.prepare(project)
        async with runtime.database.transaction() as transaction:
            await transition(transaction, writes.changed)
            await trail.write_notifications(transaction, writes.added)
            await timers.set_timers(transaction, writes.fan_outs)


def _match_today(stored: Stored, project: Project, keyring: Keyring, now: float) -> Match | str:
    """The rule's match, narrowed to those whom this notification stands for, or why there is none."""
    old = stored.notification
    if not (rule := project.rules.get(old.rule)):
        return "the rule is gone"
    try:
        occurrence = Occurrence.restore(old.event, stored.options, keyring)
        occurrence.replayed_at = now
        found = match(rule, occurrence)
    except Unsealable:
        return "its secret fields are purged"
    except EvaluationError:
        return "it would be dead (rule_error)"
    if not found:
        return "the rule no longer matches"
    # A rule that raised left a stand-in, and may name others now that it is mended.
    stands_in = stored.reason is Reason.RULE_ERROR and not (
        old.template_version or (rule.topic and old.recipient_id)
    )
    if not stands_in:
        found.recipients = [old.recipient_id] if found.topic or old.recipient_id in found.recipients else []
        found.topic = None
    return found


def _decide_again(
    stored: Stored, found: Match, project: Project, standing: Standing, keyring: Keyring, now: float
) -> list[Decision]:
    old = stored.notification
    if old.members:
        case = case_of(stored, project, standing, keyring, now)
        old.failures, old.expires_at, old.terms = (
            0,
            case.expiry_from(now),
            replace(old.terms, is_parent=False),
        )
        decisions = [assess(case)]
    else:
        every_channel = (
            made for one in found.recipients for made in decide(found, one, project, standing, now)
        )
        decisions = [decision for decision in every_channel if decision.notification.channel == old.channel]
    for decision in decisions:
        if decision.verdict.state is State.QUEUED:
            message = rendered(decision.notification, found.occurrence, project)
            decision.verdict = message if isinstance(message, Verdict) else decision.verdict
    return decisions
