"""Pauses, resumes and cancels a campaign, and says how it stands."""

from typing import Literal

from pydantic import BaseModel, Field

from ...schema.errors import InvalidField
from ...store import stops
from ...store.database import Sql
from ...store.runtime import Runtime
from ...store.stops import Stop
from .model import SQL, Campaign, load_campaigns
from .start import Count

Action = Literal["pause", "resume", "cancel"]


class CampaignStatus(BaseModel):
    name: str
    state: str = Field(description="running, paused, finished, cancelling or cancelled.")
    waiting_for: str | None
    members: int
    reached: int = Field(description="The members who have been decided on.")
    outcomes: list[Count] = Field([], description="From the trail, as of now.")


def summary_of(campaign: Campaign) -> CampaignStatus:
    return CampaignStatus(
        name=campaign.name,
        state=campaign.state,
        waiting_for=campaign.waiting_for if campaign.state == "running" else None,
        members=sum(wave.members for wave in campaign.waves),
        reached=sum(wave.reached for wave in campaign.waves),
    )


async def campaign_status(sql: Sql, name: str) -> CampaignStatus:
    status = summary_of((await load_campaigns(sql, name))[0])
    status.outcomes = [Count(**row) for row in await sql.dicts(SQL["outcomes"], name=name)]
    return status


async def control_campaign(runtime: Runtime, name: str, action: Action, actor: str) -> CampaignStatus:
    """The same stop that ends the paging also holds, or cancels, what is already queued."""
    async with runtime.database.transaction() as transaction:
        (campaign,) = await load_campaigns(transaction, name)
        if campaign.has_ended or campaign.is_cancelled:
            raise InvalidField("name", f"the campaign is {campaign.state}")
        if action == "resume":
            await stops.lift(transaction, campaign.pauses, actor)
        elif action == "cancel" or not campaign.pauses:
            await stops.add(transaction, [Stop(action, "event", name, source=campaign.source)], actor)
        if action == "cancel":
            await transaction.rows(SQL["cancel"], id=campaign.id)
            await stops.lift(transaction, campaign.pauses, actor)
        return summary_of((await load_campaigns(transaction, name))[0])
