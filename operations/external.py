"""Channels whose consumer is someone else's program. It claims before it sends, and reports afterwards.

So it gets the workers' own guarantees: the last look, the send ledger, retries and the trail.
"""

import secrets
import time
from typing import Literal
from uuid import UUID

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from ..delivery.effects import record
from ..delivery.render import Renderer
from ..delivery.retry import after_call
from ..delivery.suspects import Step, resolve
from ..schema.fields import Text
from ..schema.notification import Call, Move, Verdict
from ..schema.states import Outcome, State
from ..store import suppressions, trail
from ..store.runtime import Runtime
from ..store.standing import look
from ..store.trail import Stored
from ..store.transitions import transition


class Attempt(BaseModel):
    """Copy both from a notification in the envelope. There, no attempt means 1."""

    id: UUID
    attempt: int = Field(1, ge=1, lt=2**31)


class Claimed(Attempt):
    recipient_id: str
    address: str | None
    parts: dict[str, str] = Field(description="The rendered template.")


class Report(Attempt):
    model_config = ConfigDict(extra="forbid")

    outcome: Literal["accepted", "refused", "throttled", "unavailable", "misconfigured", "unknown"]
    message_id: Text | None = None
    detail: Text | None = Field(None, description="For the trail: a code, and nothing of the message.")
    retry_after: float | None = Field(None, ge=0, le=86400)


async def claim(runtime: Runtime, channel: str, wanted: list[Attempt]) -> list[Claimed]:
    """Those that this caller, and nobody else, is to send now. The rest need nothing more from it."""
    project, database, now = runtime.project, runtime.database, time.time()
    lease, renderer = project.settings.channels[channel].lease, Renderer(runtime)
    attempts = {str(one.id): one.attempt for one in wanted}
    current = [
        one.notification
        for one in await _load(runtime, channel, list(attempts))
        if one.notification.attempt == attempts[one.notification.id]
    ]
    reading = await runtime.ledger.read(current)
    progress = await trail.progress(database, attempts)
    await renderer.fetch_templates(current)
    listed = await suppressions.verdicts(database, await runtime.address_key(), project, current)
    standing = await look(database, current)
    moves, ready = [], []
    for notification, entry in zip(current, reading.entries, strict=True):
        step = resolve(notification.attempt, entry, progress.get(notification.id), reading, lease)
        if step is Step.SEND:
            verdict = standing.judge(notification, now) or listed.get(notification.id)
            message = verdict or await renderer.render(notification, standing, now)
            if isinstance(message, Verdict):
                moves.append(Move(notification, message))
            else:
                ready.append(message)
        elif isinstance(step, Call):
            moves.append(after_call(notification, step, project.tier(notification.priority), now))
    # The timer publishes it again if the consumer dies. Its lapsed claim is then recorded as unknown.
    guards = [
        Move(one.notification, Verdict(State.QUEUED, due_at=now + lease + 1), unchanged=True) for one in ready
    ]
    await transition(database, moves + guards)
    owner = secrets.token_hex(8)
    claims = await runtime.ledger.claim(
        reading.epoch, channel, lease, [(one.notification, owner) for one in ready]
    )
    return [
        Claimed(
            id=UUID(one.id),
            attempt=one.attempt,
            recipient_id=one.recipient_id,
            address=one.address,
            parts=message.parts,
        )
        for message, taken in zip(
            ready, claims.entries, strict=False
        )  # none if the ledger was lost meanwhile
        if not taken and (one := message.notification)
    ]


async def report(runtime: Runtime, channel: str, reports: list[Report]) -> int:
    """Returns how many were about a notification of this channel. Safe to repeat."""
    known = {
        one.notification.id: one.notification
        for one in await _load(runtime, channel, [str(one.id) for one in reports])
    }
    now = time.time()
    calls = [
        (
            replace(known[key], attempt=one.attempt),
            Call(Outcome(one.outcome), channel, now, 0, one.message_id, one.detail, one.retry_after),
        )
        for one in reports
        if (key := str(one.id)) in known and one.attempt <= known[key].attempt
    ]
    await runtime.ledger.settle(calls)
    await record(
        runtime, [after_call(sent, call, runtime.project.tier(sent.priority), now) for sent, call in calls]
    )
    return len(calls)


async def _load(runtime: Runtime, channel: str, ids: list[str]) -> list[Stored]:
    return [one for one in await trail.load(runtime.database, ids) if one.notification.channel == channel]
