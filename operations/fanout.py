"""What a `page` timer does: decide for the next recipients of a large audience, and move its cursor on.

A page that is done twice finds its notifications in the trail, and publishes again only those still queued.
"""

import time
from bisect import bisect_right

import msgspec

from ..config.jinja import EvaluationError
from ..config.project import Project
from ..router.admit import admit
from ..router.decide import Decision, decide, failed
from ..router.rules import Match, Occurrence, match
from ..store import timers, topics, trail
from ..store.dispatch import dispatch, queued_by
from ..store.keyring import Unsealable
from ..store.runtime import Runtime
from ..store.standing import look_up
from ..store.timers import Timer
from ..store.topics import Cursor
from ..telemetry.logs import log

PAGE_SIZE = 2000  # shared between the audiences that are due together
_SMALLEST_PAGE = 25


async def expand(runtime: Runtime, due: list[Timer]) -> None:
    project, database, now = runtime.project, runtime.database, time.time()
    size = max(min(_SMALLEST_PAGE, PAGE_SIZE), PAGE_SIZE // len(due))
    await runtime.prepare(project)
    matches, decisions = await _matches(runtime, project, due, now)
    wanted = [(found.topic, cursor.after, cursor.started_at) for found, cursor in matches if found.topic]
    subscribers = iter(await topics.subscribers(database, wanted, size))
    pages = [
        next(subscribers) if found.topic else _next_listed(found, cursor, size) for found, cursor in matches
    ]

    keys = [key for found, _ in matches for key in found.stop_keys()]
    standing = await look_up(database, (one for page in pages for one in page), keys, profiles=True)
    for (found, _), page in zip(matches, pages, strict=True):
        for recipient_id in page:
            if recipient_id not in found.left_out:
                decisions += decide(found, recipient_id, project, standing, now)
    known = await trail.progress(database, (decision.notification.id for decision in decisions))
    decisions = [decision for decision in decisions if decision.notification.id not in known]
    await admit(runtime.redis, decisions)
    async with database.transaction() as transaction:
        await trail.write_notifications(transaction, decisions)
    await dispatch(runtime, queued_by(decisions), replayed=False)
    await dispatch(runtime, await trail.still_queued(database, known), replayed=True)

    unfinished = [
        msgspec.structs.replace(cursor, after=page[-1]).as_timer(
            found.occurrence.origin.id, found.rule.name, due[0].tier
        )
        for (found, cursor), page in zip(matches, pages, strict=True)
        if len(page) == size
    ]
    await timers.set_timers(database, unfinished)


def _next_listed(found: Match, cursor: Cursor, size: int) -> list[str]:
    ordered = sorted(found.recipients)
    start = bisect_right(ordered, cursor.after)
    return ordered[start : start + size]


async def _matches(
    runtime: Runtime, project: Project, due: list[Timer], now: float
) -> tuple[list[tuple[Match, Cursor]], list[Decision]]:
    """Each audience under today's rule, and what those leave in the trail whose rule now raises."""
    events = await trail.load_events(runtime.database, {timer.key.partition(":")[0] for timer in due})
    matches, errors = [], []
    for timer in due:
        event_id, _, name = timer.key.partition(":")
        cursor, stored = msgspec.json.decode(timer.cursor or "", type=Cursor), events[event_id]
        ended = "the rule was removed, or no longer matches"
        if rule := project.rules.get(name):
            try:
                occurrence = Occurrence.restore(stored.origin, stored.options, runtime.keyring)
                occurrence.record_time, occurrence.replayed_at = cursor.record_time, cursor.replayed_at
                if found := match(rule, occurrence):
                    matches.append((found, cursor))
                    continue
            except EvaluationError as error:
                errors += failed(Match(occurrence, rule), error, project, now)
                continue
            except Unsealable as error:
                ended = str(error)
        log.error("fan_out_ended_early", event_id=event_id, rule=name, cause=ended)
        await trail.note_on_event(
            runtime.database, event_id, f"the audience of {name} was cut short: {ended}"
        )
    return matches, errors
