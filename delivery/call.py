"""A provider call and how it ended, and the timeout that a batch of calls shares."""

import asyncio
import time
from collections.abc import Collection
from typing import Any

from ..schema.fields import printable
from ..schema.notification import Call
from ..schema.segments import count_segments
from ..schema.states import Outcome
from ..telemetry.logs import locate
from .providers.base import CallFailed, Message, Provider


async def cut_off(calls: Collection[asyncio.Task[Any]], timeout: float) -> None:  # noqa: ASYNC109
    """Return once all have ended. A timer for each call would cost a twentieth of a worker's time."""
    _, late = await asyncio.wait(calls, timeout=timeout)
    for call in late:
        call.cancel()
    await asyncio.gather(*late)


async def make_call(provider: Provider[Any], message: Message) -> Call:
    """If it is cut off, its outcome is unknown."""
    call = Call(Outcome.ACCEPTED, provider.name, time.time())
    try:
        message_id = await provider.send(message)
        call.message_id = printable(str(message_id)) if message_id else None
    except CallFailed as failure:
        call.outcome, call.detail, call.retry_after = (
            failure.outcome,
            printable(str(failure)),
            failure.retry_after,
        )
        call.effect, call.as_of = failure.effect, failure.as_of
    except (TimeoutError, asyncio.CancelledError):
        call.outcome, call.detail = Outcome.UNKNOWN, f"no answer in {provider.settings.timeout:g}s"
    except Exception as error:
        call.outcome, call.detail = Outcome.UNKNOWN, locate(error)
    call.seconds = time.time() - call.called_at
    if provider.settings.address == "phone" and call.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN):
        call.segments = count_segments(message.parts.get("text", "")).count
    return call
