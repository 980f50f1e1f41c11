"""Removes a person's data from the trail and the archive. Their id, the outcomes and their opt-outs stay."""

import time
from dataclasses import dataclass
from functools import partial

import msgspec

from ...config.units import HOUR, MINUTE
from ...schema.errors import PostbellError
from ...schema.notification import Move, Notification, Verdict
from ...schema.states import UNFINISHED, Reason, State
from ...store import actions, stops, suppressions, timers, trail
from ...store.archive import Archive
from ...store.database import Sql, queries, uuids
from ...store.recipients import Choice, load_preferences, load_recipient, save_choices
from ...store.runtime import Runtime
from ...store.stops import Stop
from ...store.suppressions import Change
from ...store.timers import NewTimer, Timer
from ...store.transitions import transition
from .erase_archive import erase_in_archive, told_in_archive, touched_in_archive
from .erasure import Erasure
from .retention import SQL as RETENTION
from .subject import find_subject

_SQL = queries("erasure")
ERASE = "erase"  # the kind of timer
_STRAGGLERS = 2 * MINUTE  # a batch that had read the profile is in the trail by then


@dataclass
class Erased:
    had_profile: bool = False
    notifications: int = 0
    events: int = 0
    archived: int = 0
    waiting: int = 0  # events whose data others' unfinished notifications still need


async def erase(runtime: Runtime, wanted: str, actor: str) -> Erased:
    key, archive, now = await runtime.address_key(), await Archive.open(runtime), time.time()
    async with runtime.database.transaction() as sql:
        await sql.rows(RETENTION["take_turn"])
        subject = await find_subject(sql, wanted)
        profile = await load_recipient(sql, subject.recipient_id) or {}
        addresses = {
            one.lower() for one in (subject.address, profile.get("email"), profile.get("phone")) if one
        }
        erasure = Erasure(subject.recipient_id, sorted(addresses), bool(subject.address), now)
        erased = await _erase_online(sql, archive, erasure)
        erased.had_profile = bool(profile)

        preferences = await load_preferences(sql, subject.recipient_id)
        # A no to a whole channel also goes on the address's hash, in case they return under another id.
        refused = {
            one.channel for one in preferences if one.value is False and not (one.category or one.type)
        }
        fields = (field for channel, field in runtime.project.addresses.items() if refused & {"", channel})
        hashes = {
            key.hash(profile[field]) for field in fields if field in ("email", "phone") and profile.get(field)
        }
        await suppressions.add(sql, [Change(one, "unsubscribe", True, now, "erasure") for one in hashes])
        lapsing = (one for one in preferences if one.value is not False)
        await save_choices(
            sql,
            [
                Choice(
                    one.recipient_id, one.setting, None, one.channel, one.category, one.type, origin="erasure"
                )
                for one in lapsing
            ],
        )
        await sql.rows(_SQL["forget_recipient"], id=subject.recipient_id)
        await actions.record(
            sql, actor, "erase", recipient_id=subject.recipient_id if profile or not subject.address else None
        )
        await _look_again(runtime, sql, erasure, _STRAGGLERS)  # which also finishes an interrupted run
    erased.archived = await erase_in_archive(runtime.database, archive, erasure)
    return erased


async def finish_erasures(runtime: Runtime, due: list[Timer]) -> None:
    archive = await Archive.open(runtime)
    for timer in due:
        erasure = msgspec.json.decode(runtime.keyring.open(timer.cursor or "", ERASE), type=Erasure)
        try:
            async with runtime.database.transaction() as sql:
                await sql.rows(RETENTION["take_turn"])
                is_done = not (await _erase_online(sql, archive, erasure)).waiting
        except _Held:
            is_done = False
        else:
            await erase_in_archive(runtime.database, archive, erasure)
        if not is_done:
            await _look_again(runtime, runtime.database, erasure, HOUR)


class _Held(PostbellError):
    pass


async def _erase_online(sql: Sql, archive: Archive, erasure: Erasure) -> Erased:
    whose = {"id": erasure.recipient_id, "as_of": erasure.as_of}
    rows = await sql.rows(_SQL["own"], **whose, addresses=erasure.addresses, by_address=erasure.by_address)
    own = [row[0] for row in rows]
    erasure.told |= {row[1:] for row in rows} | await told_in_archive(sql, archive, erasure)
    told = {"told": sorted(erasure.told), "told_by": uuids(event for event, _ in erasure.told)}
    events = {row[0] for row in await sql.rows(_SQL["events"], **whose, **told)}
    of_events = partial(sql.rows, _SQL["of_events"], events=uuids(events))
    if hold := await sql.value(
        _SQL["held"],
        recipients=erasure.recipients(),
        notifications=uuids({*own, *(key for key, _, _ in await of_events() if key)}),
        events=uuids(events),
        archived=await touched_in_archive(sql, archive, erasure, events),
        parts=await archive.find(sql, subjects=erasure.keys()),
    ):
        raise _Held(
            f"Legal hold {hold} covers this person's data, so nothing was erased. See: postbell audit holds"
        )

    unfinished = [
        one.notification for one in await trail.load(sql, own, lock=True) if one.state in UNFINISHED
    ]
    await transition(
        sql, [Move(one, Verdict(State.CANCELLED, Reason.CANCELLED, "by an erasure")) for one in unfinished]
    )
    await stops.add(sql, list({_stop(one, erasure) for one in unfinished}), "erasure")

    copies = await of_events()
    needed = {event for _, event, is_unfinished in copies if is_unfinished}
    touched = {*own, *(key for key, event, _ in copies if event not in needed)}
    await sql.rows(_SQL["blank"], own=uuids(own), touched=uuids(touched), events=uuids(events - needed))
    return Erased(notifications=len(own), events=len(events - needed), waiting=len(needed))


def _stop(notification: Notification, erasure: Erasure) -> Stop:
    """Workers that hold its envelope go by stops. One given inline may be under somebody else's id."""
    if notification.recipient_id == erasure.recipient_id:
        return Stop("cancel", "recipient", erasure.recipient_id, until=erasure.as_of)
    at = notification.event.occurred_at
    narrow = {
        "rule": notification.rule,
        "channel": notification.channel,
        "since": at - 1e-4,
        "until": at + 1e-4,
    }
    return Stop("cancel", "recipient", notification.recipient_id, **narrow)  # type: ignore[arg-type]


async def _look_again(runtime: Runtime, sql: Sql, erasure: Erasure, delay: float) -> None:
    sealed = runtime.keyring.seal(msgspec.json.encode(erasure), ERASE)  # it holds their addresses
    await timers.set_timers(sql, [NewTimer(ERASE, f"{erasure.as_of:.6f}", ERASE, delay, sealed)])
