"""What happens to one event under one rule for one recipient. All of it is pure."""

from typing import Any

import msgspec

from ..config.jinja import EvaluationError
from ..config.project import Project
from ..config.settings import Rule
from ..schema.ids import notification_id
from ..schema.notification import GO, Move, Notification, Verdict
from ..schema.recipient import phone_country
from ..schema.states import Reason, State
from ..store.standing import Standing
from ..store.windows import Window
from .rules import NOBODY, Occurrence, holds_for


class Decision(Move, gc=False):
    """A move that stands only if its windows have room."""

    windows: list[Window] | None = None


def decide(
    occurrence: Occurrence, rule: Rule, recipient_id: str, project: Project, standing: Standing, now: float
) -> list[Decision]:
    """A decision for each of the rule's channels, or none if its condition is false for this recipient."""
    profile = standing.profiles.get(recipient_id)
    try:
        if not holds_for(rule, occurrence, profile):
            return []
    except EvaluationError as error:
        return failed(occurrence, rule, recipient_id, project, error)
    notifications = (_plan(occurrence, rule, recipient_id, channel, project) for channel in rule.channels)
    return [assess(notification, occurrence, rule, project, standing, now) for notification in notifications]


def failed(
    occurrence: Occurrence, rule: Rule, recipient_id: str, project: Project, error: EvaluationError
) -> list[Decision]:
    """What a rule that raised leaves in the trail."""
    verdict = Verdict(State.DEAD, Reason.RULE_ERROR, str(error))
    return [
        Decision(_plan(occurrence, rule, recipient_id, channel, project), verdict)
        for channel in rule.channels
    ]


def assess(
    notification: Notification,
    occurrence: Occurrence,
    rule: Rule | None,
    project: Project,
    standing: Standing,
    now: float,
) -> Decision:
    """Decide on one notification, when it is made and again whenever a hold on it ends.

    What a rule planned before it was removed or renamed still goes, with the template that it had.
    """
    profile = standing.profiles.get(notification.recipient_id)
    if notification.failures == 0:  # a retry keeps the content of the first try
        _pin(notification, occurrence, rule, project, profile)
    verdict = _obstacle(notification, occurrence, project, standing, now)
    if verdict:
        return Decision(notification, verdict, repin=True)
    prefix = f"{notification.channel}:{notification.priority}"
    windows = [
        Window(f"{prefix}:{rate.window:g}:{notification.recipient_id}", rate.most, rate.window)
        for rate in project.limits.get((notification.channel, notification.priority), ())
    ]
    return Decision(notification, GO, repin=True, windows=windows)


def lifetime(rule: Rule, priority: str, project: Project) -> float:
    return rule.expires_in or project.settings.priorities[priority].expires_in


def _plan(
    occurrence: Occurrence, rule: Rule, recipient_id: str, channel: str, project: Project
) -> Notification:
    event, origin = occurrence.event, occurrence.origin
    priority = rule.priority_for(event)
    expires_at = _planned_time(occurrence) + lifetime(rule, priority, project)
    if event.expires_at:
        # The event's own expiry replaces the tier's default, but cannot stretch the rule's.
        asked = event.expires_at.timestamp()
        expires_at = min(asked, expires_at) if rule.expires_in else asked
    identifier = notification_id(origin.id, rule.name, recipient_id, channel)
    return Notification(identifier, origin, rule.name, recipient_id, channel, priority, expires_at)


def _planned_time(occurrence: Occurrence) -> float:
    scheduled_at = occurrence.event.scheduled_at
    return max(occurrence.origin.occurred_at, scheduled_at.timestamp() if scheduled_at else 0)


def _pin(
    notification: Notification,
    occurrence: Occurrence,
    rule: Rule | None,
    project: Project,
    profile: dict[str, Any] | None,
) -> None:
    if rule:
        name = rule.template_for(occurrence.event)
        if template := project.templates.find(name, notification.channel, (profile or {}).get("locale")):
            notification.template_version = template.version
    if profile:
        field = project.addresses.get(notification.channel)
        notification.address = profile.get(field) if field else None
        notification.profile = msgspec.Raw(msgspec.json.encode(profile))


def _obstacle(
    notification: Notification, occurrence: Occurrence, project: Project, standing: Standing, now: float
) -> Verdict | None:
    requested = occurrence.event.channels
    if requested is not None and notification.channel not in requested:
        return Verdict(State.SUPPRESSED, Reason.CHANNEL_NOT_REQUESTED)
    if notification.recipient_id == NOBODY:
        return Verdict(State.SUPPRESSED, Reason.NO_RECIPIENT)
    verdict = standing.judge(notification, now)
    if verdict and verdict.state in (State.CANCELLED, State.EXPIRED):
        return verdict
    # The recipient may change their mind or their address before the time comes, so those are judged then.
    if occurrence.event.scheduled_at and (planned := _planned_time(occurrence)) > now:
        return Verdict(State.SCHEDULED, Reason.SCHEDULED, due_at=min(planned, notification.expires_at))
    if verdict and verdict.state is State.SUPPRESSED:
        return verdict
    return _unreachable(notification, project, standing) or verdict


def _unreachable(notification: Notification, project: Project, standing: Standing) -> Verdict | None:
    channel = project.settings.channels.get(notification.channel)
    if not channel:
        return Verdict(State.DEAD, Reason.NO_ROUTE, f"there is no channel {notification.channel}")
    if notification.recipient_id not in standing.profiles:
        return Verdict(State.SUPPRESSED, Reason.UNKNOWN_RECIPIENT)
    if field := project.addresses[notification.channel]:
        if not notification.address:
            return Verdict(State.SUPPRESSED, Reason.NO_ADDRESS, f"the recipient has no {field}")
        if (
            channel.countries is not None
            and (country := phone_country(notification.address)) not in channel.countries
        ):
            return Verdict(State.SUPPRESSED, Reason.COUNTRY_NOT_ALLOWED, f"the number is in {country}")
    return None
