"""What a `status` timer does: tell an upstream system of a change of state, at least once.

The timers are written in the statement that changes the state, so they are the outbox.
"""

import asyncio

import msgspec

from ..delivery.providers.base import CallFailed
from ..delivery.providers.webhook import Webhook, WebhookSettings
from ..schema.ids import digest
from ..store import trail
from ..store.kafka import Outgoing
from ..store.outage import Unreachable
from ..store.runtime import Runtime
from ..store.timers import Timer

STATUS = "status"  # the kind of timer; its tier is status.SINK


async def announce(runtime: Runtime, due: list[Timer]) -> None:
    name = due[0].tier.partition(".")[2]
    sink = next((one for one in runtime.project.settings.status if one.name == name), None)
    if not sink:
        raise Unreachable(f"Status sink {name}", "it is not in this process's configuration")
    states = [msgspec.json.decode(timer.cursor or "") for timer in due]
    known = {
        one.notification.id: one.notification
        for one in await trail.load(runtime.database, {one["notification_id"] for one in states})
    }
    changes = [
        {
            "id": digest(timer.key),
            **state,
            "event_id": notification.event.source_id,
            "event_type": notification.event.type,
            "source": notification.event.source,
            "correlation_id": notification.event.correlation_id,
            "recipient_id": notification.recipient_id,
            "rule": notification.rule,
            "channel": notification.channel,
        }
        for timer, state in zip(due, states, strict=True)
        if (notification := known.get(state["notification_id"]))
    ]
    if sink.topic:
        await runtime.kafka.produce(
            Outgoing(sink.topic, one["notification_id"].encode(), msgspec.json.encode(one)) for one in changes
        )
    elif isinstance(settings := runtime.project.provider(sink.webhook or ""), WebhookSettings):
        await _post(Webhook(sink.webhook or "", settings, runtime.keyring), changes)


async def _post(webhook: Webhook, changes: list[dict[str, object]]) -> None:
    try:
        async with asyncio.timeout(webhook.settings.timeout):
            await webhook.post_signed(
                digest(*(str(one["id"]) for one in changes)), msgspec.json.encode({"changes": changes})
            )
    except (CallFailed, TimeoutError) as failure:
        raise Unreachable(f"Status webhook {webhook.name}", str(failure) or "no answer") from None
    finally:
        await webhook.close()
