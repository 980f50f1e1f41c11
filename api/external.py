"""For consumers of external channels."""

from typing import Annotated

from pydantic import BaseModel, Field

from ..operations.external import Attempt, Claimed, Report, claim, report
from .endpoint import MAX_BATCH, Endpoints, Request, parsed, validated
from .problems import Problem

endpoint = Endpoints()
_Attempts = Annotated[list[Attempt], Field(max_length=MAX_BATCH)]
_Reports = Annotated[list[Report], Field(max_length=MAX_BATCH)]


class Recorded(BaseModel):
    recorded: int


@endpoint("POST /api/channels/{channel}/claims", "deliver", list[Claimed], takes=_Attempts)
async def claim_notifications(request: Request) -> list[Claimed]:
    """Ask which notifications of an envelope to send now, and get their messages."""
    return await claim(request.runtime, _channel(request), validated(_Attempts, parsed(await request.read())))


@endpoint("POST /api/channels/{channel}/outcomes", "deliver", Recorded, takes=_Reports)
async def report_outcomes(request: Request) -> Recorded:
    """Say how each call ended. Postbell retries what should be retried."""
    channel = _channel(request)
    return Recorded(
        recorded=await report(request.runtime, channel, validated(_Reports, parsed(await request.read())))
    )


def _channel(request: Request) -> str:
    name = request.path("channel")
    channel = request.runtime.project.settings.channels.get(name)
    if not (channel and channel.external):
        raise Problem(404, "There is no such external channel.")
    return name
