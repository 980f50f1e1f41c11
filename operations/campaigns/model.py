"""A stored campaign, and the event that it makes for each member."""

from typing import Any

import msgspec

from ...router.arrival import Arrival
from ...router.decode import Record
from ...schema.errors import PostbellError
from ...schema.event import Event
from ...schema.ids import digest
from ...schema.notification import CAMPAIGN_TOPIC
from ...store.database import Sql, queries

SQL = queries("campaigns")
CAMPAIGN = "campaign"  # the kind of timer; its key is the campaign's name


class NoSuchCampaign(PostbellError):
    pass


class Wave(msgspec.Struct):
    zone: str
    starts_at: float | None
    members: int
    reached: int = 0
    cursor: str = ""


class Campaign(msgspec.Struct):
    id: int
    name: str
    event_type: str
    rate: float
    waves: list[Wave]
    sealed_data: str | None = None
    is_cancelled: bool = False
    has_ended: bool = False
    pauses: list[int] = []
    waiting_for: str | None = None
    flowing_since: float | None = None
    paced_at: float | None = None
    credit: float = 0

    @property
    def source(self) -> str:
        return f"campaign:{self.name}"

    @property
    def state(self) -> str:
        if self.is_cancelled:
            return "cancelled" if self.has_ended else "cancelling"
        return "finished" if self.has_ended else "paused" if self.pauses else "running"

    def arrivals(self, data: dict[str, Any], members: list[str], now: float) -> list[Arrival]:
        """A member's event always has the same identity, so a page that is done twice sends nothing twice."""
        template = Event(type=self.event_type, id=self.name, source=self.source, data=data)
        record = Record(CAMPAIGN_TOPIC, 0, 0, now, b"")
        return [
            Arrival(
                record,
                digest("campaign", str(self.id), member),
                "-",
                template.model_copy(update={"user_id": member}),
            )
            for member in members
        ]

    async def page(self, sql: Sql, wave: Wave, limit: int) -> list[str]:
        return [
            row[0]
            for row in await sql.rows(
                SQL["members"], id=self.id, zone=wave.zone, after=wave.cursor, limit=limit
            )
        ]


async def load_campaigns(sql: Sql, name: str | None = None) -> list[Campaign]:
    """The one of that name, or the latest hundred."""
    campaigns = await sql.decode(list[Campaign], SQL["load"], name=name)
    if name and not campaigns:
        raise NoSuchCampaign(f"There is no campaign {name!r}.")
    return campaigns
