"""What a `campaign` timer does: route the members that the pace has earned, and set itself again."""

import time

import msgspec

from ...config.project import Project
from ...config.units import DAY, MINUTE
from ...router.arrival import Arrival
from ...router.router import Router
from ...schema.clock import next_change
from ...schema.notification import CAMPAIGN_TIER
from ...store import inbox, timers
from ...store.runtime import Runtime
from ...store.timers import NewTimer, Timer
from ...telemetry.logs import log
from ..monitor import lane_ages
from .model import CAMPAIGN, SQL, Campaign, Wave, load_campaigns

PAGE = 500
_TICK, _IDLE_TICK = 0.1, 0.5
_LEAST_OF_RATE = 0.02
_QUARTER_HOUR = 15 * MINUTE
_FCM_MARGIN = 2 * MINUTE
_DROPPED_AT_ONCE = 20_000


async def pace_campaigns(runtime: Runtime, due: list[Timer]) -> None:
    for timer in due:
        (campaign,) = await load_campaigns(runtime.database, timer.key)
        if (delay := await _step(runtime, campaign)) is not None:
            await timers.set_timers(runtime.database, [NewTimer(CAMPAIGN, campaign.name, CAMPAIGN, delay)])


async def _step(runtime: Runtime, campaign: Campaign) -> float | None:
    """Returns when to come back, or None once there is nothing left to do."""
    database, project, now = runtime.database, runtime.project, time.time()
    left = [] if campaign.is_cancelled else [wave for wave in campaign.waves if wave.reached < wave.members]
    if not left:
        return await _wind_up(runtime, campaign)
    waves = [wave for wave in left if _opens_at(project, wave, now) <= now]
    waiting_for = _standstill(project, campaign, waves, now)
    # After a standstill the ramp starts again. A full queue only skips a turn.
    flowing_since = None if waiting_for else campaign.flowing_since or now
    waiting_for = waiting_for or await _congestion(runtime, campaign, now)
    credit = 0.0
    if flowing_since and not waiting_for:
        rate = _ramped_rate(project, campaign, now - flowing_since)
        # A scheduler that was away does not make up for it in a burst.
        credit = min(campaign.credit + rate * (now - (campaign.paced_at or now)), max(1, rate))
        credit -= await _route(runtime, campaign, waves, min(int(credit), PAGE), now)
    elif flowing_since:
        await _publish_leftovers(runtime, campaign, waves, now)
    await database.rows(
        SQL["note_pace"],
        id=campaign.id,
        waiting_for=waiting_for,
        flowing_since=flowing_since,
        now=now,
        credit=credit,
    )
    return _IDLE_TICK if waiting_for else 0 if credit >= 1 else _TICK


async def _next_pages(
    runtime: Runtime, campaign: Campaign, waves: list[Wave], count: int, now: float
) -> tuple[list[tuple[Wave, list[str]]], list[Arrival]]:
    """Up to `count` members past the cursors: by wave, and as their events."""
    pages, members = [], list[str]()
    for wave in waves:
        if len(members) < count and (
            page := await campaign.page(runtime.database, wave, count - len(members))
        ):
            pages.append((wave, page))
            members += page
    data = msgspec.json.decode(runtime.keyring.open(campaign.sealed_data or "", campaign.name))
    return pages, campaign.arrivals(data, members, now)


async def _publish_leftovers(runtime: Runtime, campaign: Campaign, waves: list[Wave], now: float) -> None:
    """A crash can leave a page queued but unpublished. That looks like a backlog, and would never drain."""
    _, arrivals = await _next_pages(runtime, campaign, waves, PAGE, now)
    if begun := await inbox.look_up(runtime.database, (one.identity for one in arrivals)):
        await Router(runtime).route_arrivals([one for one in arrivals if one.identity in begun])


async def _route(runtime: Runtime, campaign: Campaign, waves: list[Wave], count: int, now: float) -> int:
    pages, arrivals = await _next_pages(runtime, campaign, waves, count, now)
    if arrivals:
        await Router(runtime).route_arrivals(arrivals)
    # Only now, so that a crash before this does the page again instead of skipping it.
    for wave, page in pages:
        await runtime.database.rows(
            SQL["advance"], id=campaign.id, zone=wave.zone, after=wave.cursor, to=page[-1], count=len(page)
        )
    return len(arrivals)


async def _wind_up(runtime: Runtime, campaign: Campaign) -> float | None:
    database = runtime.database
    if not campaign.has_ended:
        if await database.value(SQL["has_unfinished"], name=campaign.name, tier=CAMPAIGN_TIER):
            await database.rows(
                SQL["note_pace"],
                id=campaign.id,
                waiting_for="the last outcomes",
                flowing_since=None,
                now=None,
                credit=0,
            )
            return _IDLE_TICK
        await database.rows(SQL["end"], id=campaign.id)
        log.info("campaign_ended", campaign=campaign.name)
    return (
        _TICK if await database.value(SQL["drop_members"], id=campaign.id, limit=_DROPPED_AT_ONCE) else None
    )


def _ramped_rate(project: Project, campaign: Campaign, flowed: float) -> float:
    return campaign.rate * min(1, max(_LEAST_OF_RATE, flowed / project.settings.campaigns.ramp))


def _opens_at(project: Project, wave: Wave, now: float) -> float:
    """A wave also rests in quiet hours, or all that it held would go at once when they end."""
    moment = max(now, wave.starts_at or 0)
    if hours := project.settings.priorities[CAMPAIGN_TIER].quiet_hours:
        is_quiet, changes_at = next_change((hours,), wave.zone, moment)
        return changes_at if is_quiet else moment
    return moment


def _standstill(project: Project, campaign: Campaign, open_waves: list[Wave], now: float) -> str | None:
    if campaign.pauses:
        return "resume"
    if not project.campaign_rules(campaign.event_type):
        return f"a rule for {campaign.event_type}"
    if not open_waves:
        return "the local time of its next wave"
    if _uses_fcm(project, campaign) and (now + _FCM_MARGIN) % _QUARTER_HOUR < 2 * _FCM_MARGIN:
        return "the quarter hour to pass, when FCM is busiest"
    return None


def _uses_fcm(project: Project, campaign: Campaign) -> bool:
    settings = project.settings
    providers = (
        name
        for channel in project.campaign_channels(campaign.event_type)
        for name in settings.channels[channel].providers
    )
    return any(settings.providers[name]["kind"] == "fcm" for name in providers)


async def _congestion(runtime: Runtime, campaign: Campaign, now: float) -> str | None:
    project = runtime.project
    channels, longest = project.campaign_channels(campaign.event_type), project.settings.campaigns.backlog
    ages = await lane_ages(runtime, channels, [CAMPAIGN_TIER])
    most = max(100, int(campaign.rate * longest))
    held = await runtime.database.value(
        SQL["held_back"], since=now - DAY, tier=CAMPAIGN_TIER, channels=channels, limit=most
    )
    return "its queue to drain" if held >= most or max(ages.values(), default=0) > longest else None


def estimate_duration(project: Project, campaign: Campaign, now: float) -> float:
    """Minute by minute, by the same rules as the pace itself. It assumes that the providers keep up."""
    left, moment, flowed = {wave.zone: float(wave.members) for wave in campaign.waves}, now, 0.0
    while any(left.values()) and moment < now + 365 * DAY:
        waves = [
            wave for wave in campaign.waves if left[wave.zone] and _opens_at(project, wave, moment) <= moment
        ]
        ramp = project.settings.campaigns.ramp
        step = 1.0 if waves and flowed < ramp else MINUTE - moment % MINUTE
        if _standstill(project, campaign, waves, moment):
            moment, flowed = moment + MINUTE - moment % MINUTE, 0
            continue
        rate = _ramped_rate(project, campaign, flowed + step / 2)
        room = rate * step
        for wave in waves:
            taken = min(room, left[wave.zone])
            left[wave.zone], room = left[wave.zone] - taken, room - taken
        used = step if any(left.values()) else step - room / rate
        moment, flowed = moment + used, flowed + used
    return round(moment - now, 1)
