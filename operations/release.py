"""What a `send` timer does: decide on the notification again, and queue it if nothing stands in the way."""

import time

from ..config.project import Project
from ..router.admit import admit
from ..router.checks import Case
from ..router.decide import Decision, assess
from ..router.rules import Occurrence
from ..schema.notification import GO, Verdict
from ..schema.states import UNFINISHED, Reason, State
from ..store import trail
from ..store.dispatch import dispatch
from ..store.keyring import Keyring, Unsealable
from ..store.runtime import Runtime
from ..store.standing import Standing, look
from ..store.timers import Timer
from ..store.trail import Stored
from ..store.transitions import transition


async def release(runtime: Runtime, timers: list[Timer]) -> None:
    project, database = runtime.project, runtime.database
    attempts = {timer.key: timer.attempt for timer in timers}
    # A timer outlives the state that set it, and then does nothing.
    current = [
        stored
        for stored in await trail.load(database, attempts)
        if stored.state in UNFINISHED and stored.notification.attempt == attempts[stored.notification.id]
    ]
    if not current:
        return
    await runtime.prepare(project)
    standing = await look(database, (stored.notification.recipient_id for stored in current), profiles=True)
    decisions = [_reconsider(stored, project, standing, runtime.keyring, time.time()) for stored in current]
    await admit(runtime.redis, decisions)
    moved = await transition(database, decisions)
    queued = [move.notification for move in moved if move.verdict.state is State.QUEUED]
    published_before = {stored.notification.id for stored in current if stored.state is State.QUEUED}
    await dispatch(runtime, [one for one in queued if one.id not in published_before], replayed=False)
    await dispatch(runtime, [one for one in queued if one.id in published_before], replayed=True)


def _reconsider(
    stored: Stored, project: Project, standing: Standing, keyring: Keyring, now: float
) -> Decision:
    notification = stored.notification
    if stored.state is State.QUEUED:
        return Decision(notification, GO)  # a call may have been made, and only a worker can find out
    if stored.state is State.RETRYING:  # it has passed the limits already
        return Decision(notification, standing.judge(notification, now) or GO)
    try:
        rule = project.rules.get(notification.rule)
        return assess(Case(notification, Occurrence.restore(stored, keyring), rule, project, standing, now))
    except Unsealable as error:
        return Decision(notification, Verdict(State.DEAD, Reason.SECRET_UNREADABLE, str(error)))
