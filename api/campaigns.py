"""Campaigns."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..operations.campaigns.audience import Audience
from ..operations.campaigns.control import (
    Action,
    CampaignStatus,
    campaign_status,
    control_campaign,
    summary_of,
)
from ..operations.campaigns.model import load_campaigns
from ..operations.campaigns.start import Forecast, Plan, forecast_campaign, start_campaign
from ..schema.fields import Id, Text
from .endpoint import Endpoints, Request, validated

endpoint = Endpoints()


class AudienceSource(BaseModel):
    """Give one of them. For a list too long for one request, subscribe it to a topic first."""

    model_config = ConfigDict(extra="forbid")

    recipients: list[Id] | None = None
    topic: Text | None = None
    filter: Text | None = Field(None, description="An expression on `recipient`.")

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give one of recipients, topic and filter")
        return self


class NewCampaign(Plan):
    audience: AudienceSource

    def members(self) -> Audience:
        return Audience(self.audience.recipients, self.audience.topic, self.audience.filter)


@endpoint("POST /api/campaigns", "campaigns", CampaignStatus, takes=NewCampaign, status=201)
async def create_campaign(request: Request) -> CampaignStatus:
    """Take a snapshot of the audience, and start. It answers once the campaign is stored."""
    plan = await request.body(NewCampaign)
    return summary_of(await start_campaign(request.runtime, plan, plan.members(), request.actor))


@endpoint("POST /api/campaign-forecasts", "campaigns", Forecast, takes=NewCampaign)
async def forecast(request: Request) -> Forecast:
    """A dry run: the reach, who is left out and why, the cost of text messages, and the duration."""
    plan = await request.body(NewCampaign)
    return await forecast_campaign(request.runtime, plan, plan.members())


@endpoint("GET /api/campaigns", "campaigns", list[CampaignStatus])
async def list_campaigns(request: Request) -> list[CampaignStatus]:
    """The latest hundred, without their outcomes."""
    return [summary_of(one) for one in await load_campaigns(request.runtime.database)]


@endpoint("GET /api/campaigns/{name}", "campaigns", CampaignStatus)
async def show_campaign(request: Request) -> CampaignStatus:
    """How it stands, with the count of each outcome."""
    return await campaign_status(request.runtime.database, request.path("name"))


@endpoint("POST /api/campaigns/{name}/{action}", "campaigns", CampaignStatus)
async def control(request: Request) -> CampaignStatus:
    """pause, resume or cancel. It takes hold within a second, also for what is already queued."""
    action = validated(Action, request.path("action"), "action")
    return await control_campaign(request.runtime, request.path("name"), action, request.actor)
