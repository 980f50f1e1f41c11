"""What a `send` timer does: decide on the notification again, and queue it if nothing stands in the way."""

import time

import msgspec

from ..config.project import Project
from ..router.admit import admit
from ..router.case import Case
from ..router.decide import Decision, assess
from ..router.rules import Occurrence
from ..schema.notification import GO, Verdict
from ..schema.states import UNFINISHED, Reason, State
from ..store import trail
from ..store.dispatch import dispatch, queued_by
from ..store.keyring import Keyring, Unsealable
from ..store.runtime import Runtime
from ..store.standing import Standing, look
from ..store.timers import Timer
from ..store.trail import Stored
from ..store.transitions import mirror_copies, transition


async def release(runtime: Runtime, timers: list[Timer]) -> None:
    project = runtime.project
    attempts = {timer.key: timer.attempt for timer in timers}
    await runtime.prepare(project)
    async with runtime.database.transaction() as transaction:
        # A timer outlives the state that set it, and then does nothing.
        current = [
            stored
            for stored in await trail.load(transaction, attempts)
            if stored.state in UNFINISHED
            and stored.reason is not Reason.AWAITING_DIGEST
            and stored.notification.attempt == attempts[stored.notification.id]
        ]
        await mirror_copies(
            transaction, [one.notification.id for one in current if one.notification.terms.is_parent]
        )
        if not (current := [one for one in current if not one.notification.terms.is_parent]):
            return
        standing = await look(transaction, (stored.notification for stored in current), profiles=True)
        standbys = (stored.notification.terms.standby for stored in current)
        if earlier := [one for standby in standbys if standby for step in standby.steps for one in step]:
            # Locked, or one could change, and call on its fallback, just before that is put back to sleep.
            standing.progress = await trail.progress(transaction, earlier, lock=True)
        now = time.time()
        decisions = [_reconsider(stored, project, standing, runtime.keyring, now) for stored in current]
        await admit(runtime.redis, decisions)
        for stored, decision in zip(current, decisions, strict=True):
            decision.unchanged = (stored.state, stored.reason) == (
                decision.verdict.state,
                decision.verdict.reason,
            )
        moved = await transition(transaction, decisions)
    await dispatch(runtime, queued_by(move for move in moved if not move.unchanged), replayed=False)
    await dispatch(runtime, queued_by(move for move in moved if move.unchanged), replayed=True)


def case_of(stored: Stored, project: Project, standing: Standing, keyring: Keyring, now: float) -> Case:
    """Raises Unsealable."""
    notification = stored.notification
    occurrence = Occurrence.restore(notification.event, stored.options, keyring)
    inline = notification.terms.inline
    profile = (
        msgspec.json.decode(notification.profile)
        if inline
        else standing.profiles.get(notification.recipient_id)
    )
    return Case(
        notification, occurrence, project.rules.get(notification.rule), profile, project, standing, now
    )


def _reconsider(
    stored: Stored, project: Project, standing: Standing, keyring: Keyring, now: float
) -> Decision:
    if stored.state is State.QUEUED:
        channel = project.settings.channels.get(stored.notification.channel)
        if channel and channel.external and now >= stored.notification.expires_at + channel.lease:
            return Decision(
                stored.notification, Verdict(State.EXPIRED, Reason.EXPIRED, "its consumer never reported")
            )
        return Decision(stored.notification, GO)  # a call may have been made, and only a worker can find out
    try:
        return assess(case_of(stored, project, standing, keyring, now))
    except Unsealable as error:
        return Decision(stored.notification, Verdict(State.DEAD, Reason.SECRET_UNREADABLE, str(error)))
