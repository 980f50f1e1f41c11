"""A dry run through the router's own code. It reads recipients, stops and limits, and writes nothing."""

import time
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field

from ..config.document import suggest
from ..config.project import Project
from ..config.settings import Source
from ..router.arrival import Arrival
from ..router.batch import Routed, decide_batch
from ..router.checks import CHECKS
from ..router.decide import LIMITS_CHECK, Decision, rendered
from ..router.decode import Record
from ..router.rules import Occurrence
from ..schema.errors import InvalidField
from ..schema.ids import event_id
from ..schema.notification import Verdict
from ..schema.states import UNFINISHED, Reason, State
from ..store import inbox, suppressions
from ..store.runtime import Runtime
from .files import read_bodies
from .intake import OWN_SHAPE

_LIST_CHECK = "suppression list"  # a worker makes this one


class CheckResult(BaseModel):
    check: str
    passed: bool


class PlannedNotification(BaseModel):
    rule: str
    recipient_id: str
    channel: str
    priority: str
    checks: list[CheckResult]
    state: str = Field(description="What it would start as. `queued` means that it would be sent.")
    reason: str | None
    detail: str | None
    due_at: datetime | None
    expires_at: datetime
    template: str | None
    message: dict[str, str] | None


class RuleResult(BaseModel):
    rule: str
    matched: bool = Field(description="False when its condition is.")


class Explanation(BaseModel):
    id: str | None
    type: str | None
    outcome: str = Field(
        description="routed, no_rule, rejected, or repeat for an event that was seen before."
    )
    reason: str | None = None
    detail: str | None = None
    rules: list[RuleResult] = Field([], description="The rules for this type of event.")
    notifications: list[PlannedNotification] = []


async def explain_file(runtime: Runtime, path: Path, topic: str | None) -> list[Explanation]:
    sources = runtime.project.sources
    if topic and topic not in sources:
        raise InvalidField("--topic", f"there is no source {topic!r}{suggest(topic, sources)}")
    bodies = dict(read_bodies(path))
    explanations = await explain(runtime, list(bodies.values()), sources[topic] if topic else OWN_SHAPE)
    for place, explanation in zip(bodies, explanations, strict=True):
        if explanation.outcome == "rejected":
            explanation.detail = f"{place}: {explanation.detail}"
    return explanations


async def explain(runtime: Runtime, bodies: list[bytes], source: Source) -> list[Explanation]:
    project, keyring, now = runtime.project, runtime.keyring, time.time()
    arrivals = [
        Arrival.read(Record(source.topic, 0, n, now, body), source, keyring) for n, body in enumerate(bodies)
    ]
    stored = await inbox.look_up(runtime.database, (arrival.identity for arrival in arrivals))
    seen = {identity: earlier.fingerprint for identity, earlier in stored.items()}
    repeats = []
    for index, arrival in enumerate(arrivals):
        repeats.append(arrival.repeats(seen.get(arrival.identity), keyring))
        if arrival.identity in seen and not repeats[-1]:
            arrivals[index] = arrival.as_conflict()
        seen.setdefault(arrival.identity, arrival.fingerprint)
    keyed = {event_id(int(now * 1000) + n, arrival.identity): arrival for n, arrival in enumerate(arrivals)}
    results = await decide_batch(runtime, project, runtime.database, keyed, now, dry_run=True)
    going = [one for routed in results for one in routed.decisions if one.verdict.state is State.QUEUED]
    listed = await suppressions.verdicts(
        runtime.database, await runtime.address_key(), project, (one.notification for one in going)
    )
    for decision in going:
        if verdict := listed.get(decision.notification.id):
            decision.verdict, decision.check = verdict, _LIST_CHECK
    return [_explanation(routed, repeat, project) for routed, repeat in zip(results, repeats, strict=True)]


def _explanation(routed: Routed, repeat: bool, project: Project) -> Explanation:
    row = routed.row
    explanation = Explanation(
        id=row.source_id, type=row.type, outcome=row.outcome, reason=row.reason, detail=row.detail
    )
    if repeat:
        explanation.outcome, explanation.reason = "repeat", None
        explanation.detail = "seen before, so nothing is sent; as a new event it would go like this"
    if occurrence := routed.occurrence:
        rules = project.rules_for(occurrence.event.type)
        explanation.rules = [
            RuleResult(rule=rule.name, matched=rule.name not in routed.unmet) for rule in rules
        ]
        explanation.notifications = [_planned(decision, occurrence, project) for decision in routed.decisions]
    return explanation


def _planned(decision: Decision, occurrence: Occurrence, project: Project) -> PlannedNotification:
    notification, verdict = decision.notification, decision.verdict
    template = project.templates.versions.get(notification.template_version or "")
    checks = []
    for name in (*CHECKS, LIMITS_CHECK, _LIST_CHECK) if template else ():
        checks.append(CheckResult(check=name, passed=name != decision.check))
        if name == decision.check:
            break
    message = None
    could_go = verdict.state in UNFINISHED or verdict.reason is Reason.SHADOW
    if template and could_go and verdict.reason is not Reason.AWAITING_PROFILE:
        result = rendered(notification, occurrence, project)
        checks.append(CheckResult(check="template", passed=not isinstance(result, Verdict)))
        if not isinstance(result, Verdict):
            message = result
        elif not verdict.reason:
            verdict = result
    return PlannedNotification(
        rule=notification.rule,
        recipient_id=notification.recipient_id,
        channel=notification.channel,
        priority=notification.priority,
        checks=checks,
        state=verdict.state,
        reason=verdict.reason,
        detail=verdict.detail,
        due_at=datetime.fromtimestamp(verdict.due_at, UTC) if verdict.due_at else None,
        expires_at=datetime.fromtimestamp(notification.expires_at, UTC),
        template=template and ".".join(filter(None, (template.source.name, template.source.locale))),
        message=message,
    )
