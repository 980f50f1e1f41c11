"""The stop button, replay and breakers."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from ..operations.providers import force_breaker, provider_states
from ..operations.replay import replay
from ..operations.stopping import add_stop
from ..schema.fields import RowId, Text
from ..schema.selection import ReplayRequest, StopRequest
from ..store import stops
from ..store.breakers import Force
from .endpoint import Endpoints, Request, validated
from .problems import Problem

endpoint = Endpoints()


class StopInForce(BaseModel):
    stop_id: int
    effect: str
    scope: str
    key: str | None
    event_type: str | None
    rule: str | None
    source: str | None
    channel: str | None
    since: datetime | None
    until: datetime | None
    actor: str
    note: str | None
    created_at: datetime
    lifted_at: datetime | None


class ReplayCount(BaseModel):
    rule: str
    reason: str = Field(description="Why they were missed.")
    count: int


class ReplayResult(BaseModel):
    dry_run: bool
    total: int
    replayed: list[ReplayCount]
    skipped: dict[str, int] = Field(description="By cause.")


class ProviderStatus(BaseModel):
    provider: str
    breaker: str
    share: str | None
    slowed_to: str | None = Field(description="After a 429 or an outage.")


class Forcing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: Force
    country: Text | None = Field(None, description="Only its route to this country.")


@endpoint("GET /api/providers", "operate", list[ProviderStatus])
async def list_providers(request: Request) -> object:
    """Each provider's breakers, its share of its channel, and whether it is slowed."""
    return await provider_states(request.runtime)


@endpoint("PUT /api/providers/{provider}/breaker", "operate", list[ProviderStatus], takes=Forcing)
async def set_breaker(request: Request) -> object:
    """Force a breaker open or closed, or with `auto` leave it to itself again."""
    wanted = await request.body(Forcing)
    return await force_breaker(
        request.runtime, request.path("provider"), wanted.state, wanted.country, request.actor
    )


@endpoint("GET /api/stops", "operate", list[StopInForce])
async def list_stops(request: Request) -> list[StopInForce]:
    """The pauses and cancels that are in force."""
    return [StopInForce.model_validate(stop) for stop in await stops.in_force(request.runtime.database)]


@endpoint("POST /api/stops", "operate", StopInForce, takes=StopRequest, status=201)
async def stop(request: Request) -> StopInForce:
    """Pause or cancel what matches all the filters, within a second, also if it is already queued."""
    return StopInForce.model_validate(
        await add_stop(request.runtime, await request.body(StopRequest), request.actor)
    )


@endpoint("DELETE /api/stops/{id}", "operate", StopInForce)
async def resume(request: Request) -> StopInForce:
    """End a pause. What it held goes on, unless it has expired."""
    stop_id = validated(RowId, request.path("id"), "id")
    if not await stops.lift(request.runtime.database, [stop_id], request.actor):
        raise Problem(404, "There is no such pause in force. A cancel cannot be taken back.")
    return StopInForce.model_validate(await stops.show(request.runtime.database, stop_id))


@endpoint("POST /api/replays", "operate", ReplayResult, takes=ReplayRequest)
async def replay_missed(request: Request) -> ReplayResult:
    """Count what was missed and, with `dry_run` false, send it under today's configuration."""
    wanted = await request.body(ReplayRequest)
    result = await replay(request.runtime, wanted)
    counts = [ReplayCount(rule=rule, reason=reason, count=n) for (rule, reason), n in result.replayed.items()]
    return ReplayResult(dry_run=wanted.dry_run, total=result.total, replayed=counts, skipped=result.skipped)
