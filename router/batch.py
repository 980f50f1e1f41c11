"""Turns new arrivals into rows of the trail: a row for each event, and its decisions. It writes nothing."""

from dataclasses import dataclass, field

import msgspec

from ..config.jinja import EvaluationError
from ..config.project import Project
from ..config.rules import Rule
from ..schema.event import DEFAULT_SOURCE, MAX_EVENT_BYTES, Event
from ..schema.notification import CAMPAIGN_TOPIC, Origin
from ..schema.states import EventOutcome, EventReason
from ..store import topics
from ..store.database import Sql
from ..store.runtime import Runtime
from ..store.secrets import split_secrets
from ..store.standing import look_up
from ..store.stops import Stop
from ..store.timers import NewTimer
from ..store.topics import Cursor
from ..store.trail import EventRow
from .admit import admit
from .arrival import Arrival
from .cancels import stops_of
from .decide import Decision, decide, failed
from .rules import Match, Occurrence, match
from .turns import in_turns

_SAMPLE = 5


@dataclass(slots=True)
class Routed:
    """What became of one arrival."""

    row: EventRow
    occurrence: Occurrence | None = None
    decisions: list[Decision] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)  # the rules whose condition was false
    stops: list[Stop] = field(default_factory=list)
    fan_outs: list[NewTimer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what its rules did besides making notifications


async def decide_batch(
    runtime: Runtime,
    project: Project,
    sql: Sql,
    arrivals: dict[str, Arrival],
    now: float,
    *,
    dry_run: bool = False,
    replay: bool = False,
) -> list[Routed]:
    """`arrivals` are keyed by the id that each event gets in the trail."""
    results = [Routed(_row(event_id, arrival, now)) for event_id, arrival in arrivals.items()]
    matches: list[tuple[Routed, Match]] = []
    async for routed, arrival in in_turns(list(zip(results, arrivals.values(), strict=True))):
        if arrival.event and not arrival.rejection and (rules := project.rules_for(arrival.event.type)):
            occurrence = routed.occurrence = _occurrence(runtime, routed.row, arrival.event, rules)
            occurrence.record_time, occurrence.replayed_at = arrival.record.timestamp, now if replay else None
            if arrival.record.topic == CAMPAIGN_TOPIC:
                rules = project.campaign_rules(arrival.event.type)
            matches += [
                (routed, found) for rule in rules if (found := _apply(routed, rule, occurrence, project, now))
            ]
    for routed, found in matches:
        if named := _named(found):
            routed.row.named = [*(routed.row.named or ()), *named]
    if dry_run:
        await _sample_audiences(sql, [found for _, found in matches if found.is_paged], now)
    if matches := [(routed, found) for routed, found in matches if not found.is_paged]:
        recipients = (one for _, found in matches for one in found.recipients)
        standing = await look_up(
            sql, recipients, (key for _, found in matches for key in found.stop_keys()), profiles=True
        )
        standing.add_stops(stop for routed in results for stop in routed.stops)
        async for routed, found in in_turns(matches):
            decisions = [
                made for one in found.recipients for made in decide(found, one, project, standing, now)
            ]
            if found.recipients and not decisions:
                routed.unmet.append(found.rule.name)
            # A campaign tells a member once on each channel, by the first rule that applies.
            taken = (
                [one.notification.channel for one in routed.decisions]
                if routed.row.topic == CAMPAIGN_TOPIC
                else ()
            )
            routed.decisions += [one for one in decisions if one.notification.channel not in taken]
        await admit(runtime.redis, [made for routed in results for made in routed.decisions], dry_run=dry_run)

    for routed, arrival in zip(results, arrivals.values(), strict=True):
        if routed.unmet or routed.notes:
            unmet = [f"the condition was false: {', '.join(routed.unmet)}"] if routed.unmet else []
            routed.row.detail = "; ".join(routed.notes + unmet)
        if not (routed.decisions or routed.notes):
            _keep_unrouted(runtime, routed, arrival, now + project.settings.retention.unrouted)
    return results


def _apply(routed: Routed, rule: Rule, occurrence: Occurrence, project: Project, now: float) -> Match | None:
    """Do what needs no recipient, and return the match if the rule sends anything."""
    try:
        if not (found := match(rule, occurrence)):
            routed.unmet.append(rule.name)
            return None
        routed.stops += list(stops_of(found)) if rule.cancels else []
    except EvaluationError as error:
        routed.decisions += failed(Match(occurrence, rule), error, project, now)
        routed.notes += [] if rule.channels else [f"{rule.name} failed: {error}"]
        return None
    if rule.cancels:
        routed.notes.append(
            f"{rule.name} {'would cancel' if occurrence.in_shadow(rule) else 'cancels'} what it names"
        )
    if rule.channels and found.is_paged:
        cursor = Cursor(now, occurrence.record_time, occurrence.replayed_at)
        routed.fan_outs.append(
            cursor.as_timer(occurrence.origin.id, rule.name, rule.priority_for(occurrence.event))
        )
        audience = "the subscribers of a topic" if found.topic else f"{len(found.recipients):,} recipients"
        routed.notes.append(f"{rule.name} fans out to {audience}")
    return found if rule.channels else None


def _named(found: Match) -> list[str]:
    """Those besides its user whose erasure takes the event's data along."""
    if len(found.recipients) == 1 and found.recipients[0] != found.occurrence.event.user_id:
        return found.recipients
    return list(found.inline)


async def _sample_audiences(sql: Sql, matches: list[Match], now: float) -> None:
    """A dry run shows the first few of a large audience."""
    pages = iter(
        await topics.subscribers(sql, [(found.topic, "", now) for found in matches if found.topic], _SAMPLE)
    )
    for found in matches:
        first = next(pages) if found.topic else found.recipients[:_SAMPLE]
        found.recipients, found.topic = [one for one in first if one not in found.left_out], None


def _row(event_id: str, arrival: Arrival, now: float) -> EventRow:
    record, event = arrival.record, arrival.event
    row = EventRow(
        event_id,
        min(record.timestamp or now, now),  # a producer may send no time, or have a fast clock
        record.topic,
        record.partition,
        record.offset,
        event_id,
        EventOutcome.ROUTED,
        record.traceparent(),
    )
    if event:
        row.source, row.source_id, row.type = event.source or DEFAULT_SOURCE, event.id, event.type
        row.recipient_id, row.correlation_id = event.user_id, event.correlation_id or event.id or event_id
    elif arrival.rejection:
        legible = arrival.rejection.legible
        row.source_id, row.type, row.recipient_id = (
            legible.get("id"),
            legible.get("type"),
            legible.get("user_id"),
        )
        row.correlation_id = legible.get("correlation_id") or row.source_id or event_id
    return row


def _occurrence(runtime: Runtime, row: EventRow, event: Event, rules: list[Rule]) -> Occurrence:
    # A field that any rule of this event type calls secret is secret, whichever conditions hold.
    public, secret = split_secrets(event.data, [path for rule in rules for path in rule.secret])
    row.data = msgspec.Raw(msgspec.json.encode(public))
    row.options = event.options() or None
    if secret:
        row.sealed = runtime.keyring.seal(msgspec.json.encode(secret), row.id)
    origin = Origin(
        row.id,
        event.type,
        event.source or DEFAULT_SOURCE,
        row.topic,
        row.occurred_at,
        row.correlation_id,
        event.id,
        event.user_id,
        row.data,
        row.sealed,
        row.traceparent,
    )
    return Occurrence(event, origin)


def _keep_unrouted(runtime: Runtime, routed: Routed, arrival: Arrival, until: float) -> None:
    """Its body may hold secrets that no rule has named, so all of it is encrypted."""
    row = routed.row
    if rejection := arrival.rejection:
        row.outcome, row.reason, row.detail = EventOutcome.REJECTED, rejection.reason, str(rejection)
    else:
        row.outcome = EventOutcome.NO_RULE
        row.reason = EventReason.CONDITION_FALSE if routed.unmet else EventReason.NO_MATCHING_RULE
    row.data = row.options = row.sealed = None
    if len(arrival.record.value) <= MAX_EVENT_BYTES and row.topic != CAMPAIGN_TOPIC:
        row.sealed, row.keep_until = (
            runtime.keyring.seal(msgspec.msgpack.encode(arrival.record), row.id),
            until,
        )
