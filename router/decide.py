"""What happens to one event under one rule for one recipient. All of it is pure."""

import msgspec

from ..config.jinja import EvaluationError
from ..config.project import Project
from ..config.settings import Rule
from ..schema.ids import notification_id
from ..schema.notification import GO, Move, Notification, Verdict
from ..schema.states import Reason, State
from ..store.standing import Standing
from .checks import CHECKS, Case
from .limits import Limit, limits_of
from .preview import rendered
from .rules import Occurrence, holds_for


class Decision(Move, gc=False):
    """A move that stands only if its limits have room."""

    check: str | None = None  # the one that gave the verdict
    limits: list[Limit] | None = None


def decide(
    occurrence: Occurrence, rule: Rule, recipient_id: str, project: Project, standing: Standing, now: float
) -> list[Decision]:
    """A decision for each of the rule's channels, or none if its condition is false for this recipient."""
    try:
        if not holds_for(rule, occurrence, standing.profiles.get(recipient_id)):
            return []
    except EvaluationError as error:
        return failed(occurrence, rule, recipient_id, project, error)
    notifications = (_plan(occurrence, rule, recipient_id, channel, project) for channel in rule.channels)
    return [assess(Case(one, occurrence, rule, project, standing, now)) for one in notifications]


def failed(
    occurrence: Occurrence, rule: Rule, recipient_id: str, project: Project, error: EvaluationError
) -> list[Decision]:
    """What a rule that raised leaves in the trail."""
    verdict = Verdict(State.DEAD, Reason.RULE_ERROR, str(error))
    if _in_shadow(rule, occurrence):
        verdict = _shadowed(verdict)
    return [
        Decision(_plan(occurrence, rule, recipient_id, channel, project), verdict)
        for channel in rule.channels
    ]


def assess(case: Case) -> Decision:
    """Decide on one notification, when it is made and again whenever a hold on it ends.

    What a rule planned before it was removed or renamed still goes, with the template that it had.
    """
    notification = case.notification
    notification.planned_at = _planned_at(case.occurrence)
    if notification.failures == 0:  # a retry keeps the content of the first try
        _pin(case)
    decision = Decision(notification, GO, repin=True)
    for name, check in CHECKS.items():
        if verdict := check(case):
            decision.verdict, decision.check = verdict, name
            break
    if case.rule and _in_shadow(case.rule, case.occurrence):
        if decision.verdict is GO and isinstance(
            failure := rendered(notification, case.occurrence, case.project), Verdict
        ):
            decision.verdict = failure
        decision.verdict = _shadowed(decision.verdict)
    elif decision.verdict is GO:
        decision.limits = limits_of(case)
    return decision


def _in_shadow(rule: Rule, occurrence: Occurrence) -> bool:
    if rule.live_from:
        # What is held was live when it was routed, so only a new event or a replay is judged by its time.
        created = occurrence.record_time or (occurrence.replayed_at and occurrence.origin.occurred_at)
        return bool(created and created < rule.live_from.timestamp())
    return rule.shadow


def _shadowed(verdict: Verdict) -> Verdict:
    """One reason for them all, so that no replay ever repeats what the old sender has sent."""
    fate = f"{verdict.state} ({verdict.reason})" if verdict.reason else "sent"
    return Verdict(
        State.SUPPRESSED,
        Reason.SHADOW,
        f"would be {fate}" + (f": {verdict.detail}" if verdict.detail else ""),
    )


def _plan(
    occurrence: Occurrence, rule: Rule, recipient_id: str, channel: str, project: Project
) -> Notification:
    event, origin = occurrence.event, occurrence.origin
    priority = rule.priority_for(event)
    start = _planned_at(occurrence) or origin.occurred_at
    if occurrence.replayed_at and not origin.sealed:  # a secret's life is never stretched
        start = max(start, occurrence.replayed_at)
    expires_at = start + (rule.expires_in or project.settings.priorities[priority].expires_in)
    if event.expires_at:
        # The event's own expiry replaces the tier's default, but cannot stretch the rule's.
        asked = event.expires_at.timestamp()
        expires_at = min(asked, expires_at) if rule.expires_in else asked
    identifier = notification_id(origin.id, rule.name, recipient_id, channel)
    return Notification(identifier, origin, rule.name, recipient_id, channel, priority, expires_at)


def _planned_at(occurrence: Occurrence) -> float | None:
    scheduled_at = occurrence.event.scheduled_at
    return max(occurrence.origin.occurred_at, scheduled_at.timestamp()) if scheduled_at else None


def _pin(case: Case) -> None:
    notification, project = case.notification, case.project
    profile = case.standing.profiles.get(notification.recipient_id, {})
    if case.rule:
        name = case.rule.template_for(case.occurrence.event)
        if template := project.templates.find(name, notification.channel, profile.get("locale")):
            notification.template_version = template.version
    if profile:
        field = project.addresses.get(notification.channel)
        notification.address = profile.get(field) if field else None
        notification.profile = msgspec.Raw(msgspec.json.encode(profile))
