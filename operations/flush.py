"""What a `digest` timer does: merge the members into one notification, in one transaction."""

import sys
import time

from msgspec import Raw
from msgspec.structs import replace

from ..config.project import Project
from ..router.decide import pin, rendered
from ..schema.ids import notification_id
from ..schema.notification import Move, Notification, Terms, Verdict
from ..schema.states import UNFINISHED, Reason, State
from ..store import digests, timers, trail
from ..store.database import Sql
from ..store.runtime import Runtime
from ..store.standing import Standing, look
from ..store.timers import NewTimer, Timer
from ..store.trail import Stored
from ..store.transitions import transition
from .release import case_of

MAX_MEMBERS = 10_000  # any more go in a second digest
MAX_LISTED, _MAX_LISTED_BYTES = 200, 256 * 1024  # the rest are only counted
_MEMBERS_AT_ONCE = 20_000


async def flush_digests(runtime: Runtime, due: list[Timer]) -> None:
    project = runtime.project
    await runtime.prepare(project)
    async with runtime.database.transaction() as transaction:
        groups = await digests.take_members(transaction, await timers.take(transaction, due), MAX_MEMBERS)
        # A few digests at a time, so that large ones do not all sit in memory together.
        page: dict[str, list[str]] = {}
        for number, (key, ids) in enumerate(groups.items(), start=1):
            page[key] = ids
            if number == len(groups) or sum(map(len, page.values())) >= _MEMBERS_AT_ONCE:
                await _merge(runtime, project, transaction, page)
                page = {}
        overflowing = [key for key, ids in groups.items() if len(ids) == MAX_MEMBERS]
        await timers.set_timers(
            transaction, [NewTimer(digests.DIGEST, key, due[0].tier) for key in overflowing]
        )


async def _merge(runtime: Runtime, project: Project, sql: Sql, groups: dict[str, list[str]]) -> None:
    loaded = await trail.load(sql, [one for ids in groups.values() for one in ids])
    waiting = {stored.notification.id: stored for stored in loaded if stored.reason is Reason.AWAITING_DIGEST}
    standing = await look(sql, (stored.notification for stored in waiting.values()), profiles=True)
    now = time.time()
    moves: list[Move] = []
    made: list[Move] = []
    for key, ids in groups.items():
        members = []
        for stored in (waiting[one] for one in ids if one in waiting):
            if verdict := _unfit(runtime, project, stored, standing, now):
                moves.append(Move(stored.notification, verdict))
            else:
                members.append(stored)
        if members:
            whole = _digest_of(members, key)
            # From here on it is a notification like any other, and the scheduler decides on it.
            made.append(
                Move(whole, Verdict(State.SCHEDULED, Reason.SCHEDULED, f"a digest of {len(members)}", now))
            )
            merged = Verdict(State.DIGESTED, detail=f"into {whole.id}", digest_id=whole.id)
            moves += [Move(stored.notification, merged) for stored in members]
    await transition(sql, moves)
    await trail.write_notifications(sql, made)


def _unfit(
    runtime: Runtime, project: Project, stored: Stored, standing: Standing, now: float
) -> Verdict | None:
    """One member that is cancelled or cannot be rendered must not take the others with it."""
    member = stored.notification
    if (verdict := standing.judge(member, now)) and verdict.state not in UNFINISHED:
        return verdict
    case = case_of(stored, project, standing, runtime.keyring, now)
    pin(case)
    if case.rule and not member.terms.digest_template:
        message = rendered(member, case.occurrence, project)
        return message if isinstance(message, Verdict) else None
    return None


def _digest_of(members: list[Stored], key: str) -> Notification:
    last = members[-1].notification
    listed: list[Notification] = []
    size = 0
    for stored in members[:MAX_LISTED]:
        size += len(stored.notification.event.data)
        if listed and size > _MAX_LISTED_BYTES:
            break
        # In a digest a member lives as long as the digest, unless its event set its own expiry.
        expires_at = (
            stored.notification.expires_at if "expires_at" in (stored.options or {}) else sys.float_info.max
        )
        listed.append(replace(stored.notification, profile=Raw(b"{}"), address=None, expires_at=expires_at))
    return replace(
        last,
        id=notification_id(last.event.id, last.rule, last.recipient_id, f"digest {key} {last.attempt}"),
        expires_at=max(stored.notification.expires_at for stored in members),
        template_version=None,
        fallback_id=None,
        attempt=1,
        terms=Terms(
            last.terms.category,
            all(stored.notification.terms.mandatory for stored in members),
            inline=last.terms.inline,
            digest_template=last.terms.digest_template,
            unlisted=len(members) - len(listed),
        ),
        members=listed,
    )
