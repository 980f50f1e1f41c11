"""Publishes notifications that are already committed as queued."""

import asyncio
import time
from collections.abc import Iterable, Iterator

import msgspec

from ..schema.notification import MAX_ENVELOPE_ITEMS, Envelope, Move, Notification, Verdict
from ..schema.states import Reason, State
from .runtime import Runtime
from .transitions import transition

_MEMBER_BYTES = 500
_ENVELOPE_BYTES = 256 * 1024  # an envelope is closed past this, which bounds a worker's memory


def queued_by(moves: Iterable[Move]) -> list[Notification]:
    return [
        one.notification
        for move in moves
        if move.verdict.state is State.QUEUED
        for one in move.copies or [move]
    ]


async def dispatch(runtime: Runtime, notifications: Iterable[Notification], *, replayed: bool) -> None:
    """Return once RabbitMQ has confirmed them all. `replayed` says that a copy may have gone before."""
    project = runtime.project
    groups: dict[tuple[str, str], list[Notification]] = {}
    for notification in notifications:
        if not notification.terms.is_parent:
            groups.setdefault((notification.priority, notification.channel), []).append(notification)
    if not groups:
        return
    epoch = (await runtime.ledger.read()).epoch

    async def publish(priority: str, channel: str, items: list[Notification]) -> None:
        body = msgspec.json.encode(Envelope(1, time.time(), epoch, replayed, items))
        key = f"{channel}.{priority}"
        if not await runtime.broker.publish(key, body, urgent=project.tier(priority).urgent):
            verdict = Verdict(State.DEAD, Reason.NO_ROUTE, f"no queue takes {key}")
            await transition(runtime.database, [Move(item, verdict) for item in items])

    publishes = [
        publish(*route, items)
        for route in sorted(groups, key=lambda route: project.urgency(route[0]))
        for items in _envelopes(groups[route])
    ]
    # Every publish ends before a failure is raised, so that none runs on behind a retry.
    for result in await asyncio.gather(*publishes, return_exceptions=True):
        if result:
            raise result


def _envelopes(notifications: list[Notification]) -> Iterator[list[Notification]]:
    items: list[Notification] = []
    size = 0
    for notification in notifications:
        items.append(notification)
        size += (
            len(notification.event.data) + len(notification.event.sealed or "") + len(notification.profile)
        )
        size += sum(len(member.event.data) + _MEMBER_BYTES for member in notification.members)
        if len(items) == MAX_ENVELOPE_ITEMS or size > _ENVELOPE_BYTES:
            yield items
            items, size = [], 0
    if items:
        yield items
