"""Stores a campaign with the snapshot of its audience, or works out what it would do."""

import time
from collections import Counter
from contextlib import AsyncExitStack
from typing import Annotated, Any

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from ...config.sections import Name
from ...router.batch import decide_batch
from ...router.decide import Decision, rendered
from ...router.rules import Occurrence
from ...schema.clock import TimeOfDay, next_local_time
from ...schema.errors import InvalidField
from ...schema.event import parse_json
from ...schema.fields import Text
from ...schema.ids import event_id
from ...schema.notification import CAMPAIGN_TIER, Verdict
from ...schema.recipient import phone_country
from ...schema.segments import count_segments
from ...schema.states import UNFINISHED, Reason, State
from ...store import suppressions, timers
from ...store.database import Database, Sql, Transaction
from ...store.runtime import Runtime
from ...store.timers import NewTimer
from .audience import Audience
from .model import CAMPAIGN, SQL, Campaign, Wave
from .pace import estimate_duration

_PAGE = 1000


class Plan(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name
    event: Text = Field(description="The rules for this type of event say what is sent.")
    data: dict[str, Any] = {}
    rate: Annotated[float, Field(gt=0, le=100_000)] | None = Field(None, description="Members a second.")
    at: TimeOfDay | None = Field(None, description="Start each time zone at this local time.")


class Count(BaseModel):
    channel: str | None
    state: str
    reason: str | None
    count: int


class Forecast(BaseModel):
    members: int
    reach: int = Field(description="The members who would get at least one message.")
    outcomes: list[Count] = Field(description="`queued` means that it would be sent.")
    sms_segments: int
    sms_cost: float | None
    seconds: float


async def start_campaign(runtime: Runtime, plan: Plan, audience: Audience, actor: str) -> Campaign:
    async with runtime.database.transaction() as transaction:
        campaign = await _store(runtime, transaction, plan, audience, actor)
        await timers.set_timers(transaction, [NewTimer(CAMPAIGN, plan.name, CAMPAIGN)])
    return campaign


async def _store(
    runtime: Runtime, transaction: Transaction, plan: Plan, audience: Audience, actor: str
) -> Campaign:
    settings, now = runtime.project.settings, time.time()
    if not runtime.project.campaign_rules(plan.event):
        raise InvalidField("event", f"no rule for {plan.event!r} sends to the event's own user")
    if "email" in map(runtime.project.addresses.get, runtime.project.campaign_channels(plan.event)) and (
        settings.priorities[CAMPAIGN_TIER].unsubscribe and not settings.public_url
    ):
        raise InvalidField("event", "a campaign's email has an unsubscribe link, which needs public_url")
    data = msgspec.json.encode(plan.data)
    parse_json(b'{"data":%s}' % data)  # within the limits of any event
    rate = plan.rate or settings.campaigns.rate
    stored = {
        "name": plan.name,
        "event_type": plan.event,
        "sealed_data": runtime.keyring.seal(data, plan.name),
        "rate": rate,
    }
    if not (campaign_id := await transaction.value(SQL["create"], **stored, actor=actor)):
        raise InvalidField("name", f"there is already a campaign {plan.name!r}")
    async with AsyncExitStack() as stack:
        replica = runtime.environment.replica_url
        reader = Database(replica.get_secret_value()) if replica else runtime.database
        if replica:
            stack.push_async_callback(reader.close)
        snapshot = await stack.enter_async_context(reader.snapshot())
        async for page in audience.pages(snapshot):
            zones = {member: zone or settings.default_timezone for member, zone in page.items()}
            await transaction.rows(SQL["add_members"], id=campaign_id, zones=zones)
    waves = [
        Wave(zone, None if plan.at is None else next_local_time(plan.at, None, zone, now), members)
        for zone, members in await transaction.rows(SQL["count_members"], id=campaign_id)
    ]
    if not waves:
        raise InvalidField("audience", "it has no members")
    await transaction.rows(SQL["add_waves"], id=campaign_id, waves=waves)
    return Campaign(campaign_id, plan.name, plan.event, rate, waves)


async def forecast_campaign(runtime: Runtime, plan: Plan, audience: Audience) -> Forecast:
    """The router's own decisions on a snapshot that is then rolled back."""
    async with runtime.database.transaction(roll_back=True) as transaction:
        campaign = await _store(runtime, transaction, plan, audience, "")
        tally = _Tally(runtime)
        for wave in campaign.waves:
            while members := await campaign.page(transaction, wave, _PAGE):
                wave.cursor = members[-1]
                await tally.add(transaction, campaign, plan.data, members)
    outcomes = sorted(tally.outcomes.items(), key=lambda pair: tuple(part or "" for part in pair[0]))
    return Forecast(
        members=sum(wave.members for wave in campaign.waves),
        reach=tally.reach,
        outcomes=[
            Count(channel=channel, state=state, reason=reason, count=n)
            for (channel, state, reason), n in outcomes
        ],
        sms_segments=tally.segments,
        sms_cost=tally.cost and round(tally.cost, 4),
        seconds=estimate_duration(runtime.project, campaign, time.time()),
    )


class _Tally:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.outcomes: Counter[tuple[str | None, str, str | None]] = Counter()
        self.reach = self.segments = 0
        self.cost: float | None = None

    async def add(self, sql: Sql, campaign: Campaign, data: dict[str, Any], members: list[str]) -> None:
        runtime, project, now = self._runtime, self._runtime.project, time.time()
        # Dated back, so that an unknown member is counted as such and not as still awaited.
        seen_ms = int((now - project.settings.profile_wait) * 1000) - 1
        arrivals = {event_id(seen_ms, one.identity): one for one in campaign.arrivals(data, members, now)}
        results = await decide_batch(runtime, project, sql, arrivals, now, dry_run=True)
        notifications = (decision.notification for routed in results for decision in routed.decisions)
        listed = await suppressions.verdicts(sql, await runtime.address_key(), project, notifications)
        for routed in results:
            fates = [
                self._fate(one, routed.occurrence, listed) for one in routed.decisions if routed.occurrence
            ]
            self.outcomes.update(fates)
            if not fates:
                self.outcomes[None, routed.row.outcome, routed.row.reason] += 1
            self.reach += any(
                state in UNFINISHED and reason is not Reason.STANDING_BY for _, state, reason in fates
            )

    def _fate(
        self, decision: Decision, occurrence: Occurrence, listed: dict[str, Verdict]
    ) -> tuple[str, State, Reason | None]:
        notification, verdict, project = decision.notification, decision.verdict, self._runtime.project
        if verdict.state in UNFINISHED and verdict.reason is not Reason.STANDING_BY:
            message = listed.get(notification.id) or rendered(notification, occurrence, project)
            if isinstance(message, Verdict):
                return notification.channel, message.state, message.reason
            if notification.address and project.addresses[notification.channel] == "phone":
                channel, segments = (
                    project.settings.channels[notification.channel],
                    count_segments(message.get("text", "")).count,
                )
                self.segments += segments
                if channel.prices:
                    self.cost = (self.cost or 0) + segments * channel.price(
                        phone_country(notification.address)
                    )
            if verdict.reason is Reason.QUIET_HOURS:  # its wave will simply wait for the morning
                return notification.channel, State.QUEUED, None
        return notification.channel, verdict.state, verdict.reason
