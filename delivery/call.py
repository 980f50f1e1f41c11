"""One provider call, under its timeout, and how it ended."""

import asyncio
import time
from typing import Any

from ..schema.fields import printable
from ..schema.notification import Call
from ..schema.segments import count_segments
from ..schema.states import Outcome
from ..telemetry.logs import locate
from .providers.base import CallFailed, Message, Provider


async def make_call(provider: Provider[Any], message: Message) -> Call:
    call = Call(Outcome.ACCEPTED, provider.name, time.time())
    try:
        async with asyncio.timeout(provider.settings.timeout):
            message_id = await provider.send(message)
        call.message_id = printable(str(message_id)) if message_id else None
    except CallFailed as failure:
        call.outcome, call.detail, call.retry_after = (
            failure.outcome,
            printable(str(failure)),
            failure.retry_after,
        )
        call.effect, call.as_of = failure.effect, failure.as_of
    except TimeoutError:
        call.outcome, call.detail = Outcome.UNKNOWN, f"no answer in {provider.settings.timeout:g}s"
    except Exception as error:
        call.outcome, call.detail = Outcome.UNKNOWN, locate(error)
    call.seconds = time.time() - call.called_at
    if provider.settings.address == "phone" and call.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN):
        call.segments = count_segments(message.parts.get("text", "")).count
    return call
