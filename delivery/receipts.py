"""Stores providers' receipts and moves notifications on. The end state does not depend on their order."""

import time
from contextlib import suppress

from msgspec.structs import replace

from ..schema.fields import printable
from ..schema.ids import digest
from ..schema.notification import Move, Verdict
from ..schema.receipt import Receipt, Status
from ..schema.states import Reason, State
from ..store import inbox, suppressions, trail
from ..store.database import queries
from ..store.outage import Unreachable
from ..store.runtime import Runtime
from ..store.suppressions import KIND_OF_EFFECT, Change
from ..store.trail import Stored
from ..store.transitions import transition
from ..telemetry import metrics

_SQL = queries("receipts")


async def apply_receipts(runtime: Runtime, provider: str, receipts: list[Receipt]) -> None:
    """All or nothing, so that the provider is answered only once they are stored."""
    key, now = await runtime.address_key(), time.time()
    receipts = [
        replace(one, id=printable(one.id), detail=one.detail and printable(one.detail)) for one in receipts
    ]
    async with runtime.database.transaction() as transaction:
        # A repeated STOP must not undo the START that followed it.
        identities: dict[str, Receipt] = {}
        for one in receipts:
            identities.setdefault(digest("receipt", provider, one.id), one)
        repeats = await inbox.enter(transaction, dict.fromkeys(identities, "-"), int(now * 1000))
        receipts = [one for identity, one in identities.items() if identity not in repeats]
        ids = {one.notification_id for one in receipts if one.notification_id}
        # Some may be another application's, on the same account.
        known = {one.notification.id: one for one in await trail.load_bare(transaction, ids, lock=True)}
        ours = [(one, known[one.notification_id]) for one in receipts if one.notification_id in known]
        if ours:
            await transaction.rows(_SQL["add"], provider=provider, receipts=[one for one, _ in ours])
        verdicts = ((stored, _verdict(one, stored)) for one, stored in ours)
        moved = await transition(
            transaction,
            [
                Move(stored.notification, verdict, provider=provider)
                for stored, verdict in verdicts
                if verdict
            ],
        )

        changes = []
        for one in receipts:
            about = known[one.notification_id].notification if one.notification_id in known else None
            if one.effect in KIND_OF_EFFECT and (address := (about and about.address) or one.address):
                changed_at = min(one.reported_at or now, now)
                changes.append(
                    Change(
                        key.hash(address),
                        *KIND_OF_EFFECT[one.effect],
                        changed_at,
                        provider,
                        about.id if about else None,
                    )
                )
        await suppressions.add(transaction, changes)
    await _count_prompt(
        runtime,
        provider,
        [known[move.notification.id] for move in moved if move.verdict.state is not State.SENT],
        now,
    )
    for one in receipts:
        metrics.RECEIPTS.labels(provider, one.status).inc()


async def _count_prompt(runtime: Runtime, provider: str, settled: list[Stored], now: float) -> None:
    """For failover, which moves traffic away from a provider whose receipts are late."""
    project = runtime.project
    first_word = {
        one.notification.id: one for one in settled if one.state not in (State.DELIVERED, State.FAILED)
    }
    for name in {one.notification.channel for one in settled} & project.settings.channels.keys():
        if project.is_split(name):
            failover = project.settings.channels[name].failover
            times = (one.sent_at or now for one in first_word.values() if one.notification.channel == name)
            with suppress(Unreachable):  # the receipts themselves are stored
                await runtime.breakers.report_prompt(
                    provider, failover, [at for at in times if now - at <= failover.late_after]
                )


def _verdict(receipt: Receipt, stored: Stored) -> Verdict | None:
    """The table of legal moves does the rest: sent < undelivered < delivered < bounced."""
    match receipt.status:
        case Status.SENT:
            return Verdict(State.SENT)
        case Status.DELIVERED:
            return Verdict(State.DELIVERED)
        case Status.BOUNCED:
            return Verdict(State.BOUNCED, Reason.HARD_BOUNCE, receipt.detail)
        case Status.UNDELIVERED if _is_about_last_call(receipt, stored):
            return Verdict(State.FAILED, Reason.UNDELIVERED, receipt.detail)
    return None


def _is_about_last_call(receipt: Receipt, stored: Stored) -> bool:
    """The failure of one call says nothing of a later one, whether made or still to come."""
    finished = stored.state not in (State.QUEUED, State.RETRYING, State.SCHEDULED)
    return receipt.attempt is None or receipt.attempt >= stored.notification.attempt - finished
