"""What happens to one event under one rule for one recipient. All of it is pure."""

from typing import Any

import msgspec

from ..config.compose import compose
from ..config.jinja import EvaluationError
from ..config.project import Project
from ..schema.device import DEVICE, Device
from ..schema.ids import notification_id
from ..schema.notification import (
    CAMPAIGN_TIER,
    CAMPAIGN_TOPIC,
    GO,
    NO_TERMS,
    Move,
    Notification,
    Standby,
    Terms,
    Verdict,
)
from ..schema.states import Reason, State
from ..store.standing import Standing
from .case import Case
from .checks import CHECKS, condition_holds, planned_time
from .limits import Limit, limits_of
from .rules import NOBODY, Match, Occurrence

LIMITS_CHECK = "limits"


class Decision(Move, gc=False):
    """A move that stands only if its limits have room."""

    check: str | None = None  # the one that gave the verdict
    limits: list[Limit] | None = None
    devices: list[Device] | None = None  # those that a push is for, once it is admitted


def decide(
    match: Match, recipient_id: str, project: Project, standing: Standing, now: float
) -> list[Decision]:
    """A decision for each of the rule's channels, or none if its condition is false for this recipient."""
    cases = _plan(match, recipient_id, project, standing, now)
    try:
        if not (cases and condition_holds(cases[0])):
            return []
    except EvaluationError as error:
        return [_conclude(case, _rule_error(error)) for case in cases]
    return [assess(case) for case in cases]


def failed(match: Match, error: EvaluationError, project: Project, now: float) -> list[Decision]:
    """What a rule that raised leaves in the trail. The event's user stands in for its recipients."""
    recipient_id = NOBODY if match.rule.topic else match.occurrence.event.user_id or NOBODY
    return [
        _conclude(case, _rule_error(error)) for case in _plan(match, recipient_id, project, Standing(), now)
    ]


def assess(case: Case) -> Decision:
    """Decide on one notification, when it is made and again whenever a wait ends.

    What a rule planned before it was removed or renamed still goes, with the template that it had.
    """
    # A retry keeps the content of the first try, and has passed the limits already.
    untried = not case.notification.failures
    if untried:
        pin(case)
    name = LIMITS_CHECK
    try:
        for name, check in CHECKS.items():
            if verdict := check(case):
                return _conclude(case, verdict, name)
        name = LIMITS_CHECK
        decision = _conclude(case, GO)
        if decision.verdict is GO and not case.notification.terms.device:  # a device's copy has had all this
            decision.limits, decision.devices = limits_of(case) if untried else None, case.devices()
        return decision
    except EvaluationError as error:
        return _conclude(case, _rule_error(error), name)


def rendered(
    notification: Notification, occurrence: Occurrence, project: Project
) -> dict[str, str] | Verdict:
    """The message that a notification would be, if it was pinned under this project."""
    return compose(notification, occurrence.event.data, project.templates.versions)


def pin(case: Case) -> None:
    """Fix the address, the profile and the template version."""
    notification, project, profile = case.notification, case.project, case.profile
    locale = profile.get("locale") if profile else None
    for one in (notification, *notification.members):
        rule = case.rule if one is notification else project.rules.get(one.rule)
        if one.members:
            name = rule.digest.template if rule and rule.digest and one.terms.digest_template else None
        else:
            name = rule.template_for(one.terms.template_id, one.recipient_id) if rule else None
        if name and (template := project.templates.find(name, one.channel, locale)):
            one.template_version = template.version
    if profile:
        if (field := project.addresses.get(notification.channel)) and field != DEVICE:
            address = profile.get(field) or profile.get("attributes", {}).get(field)
            notification.address = str(address) if address else None
        notification.profile = msgspec.Raw(msgspec.json.encode({"timezone": case.zone} | profile))


def _rule_error(error: EvaluationError) -> Verdict:
    return Verdict(State.DEAD, Reason.RULE_ERROR, str(error))


def _conclude(case: Case, verdict: Verdict, check: str | None = None) -> Decision:
    if case.rule and case.occurrence.in_shadow(case.rule):
        if verdict is GO and isinstance(
            failure := rendered(case.notification, case.occurrence, case.project), Verdict
        ):
            verdict = failure
        fate = f"{verdict.state} ({verdict.reason})" if verdict.reason else "sent"
        # One reason for them all, so that no replay ever repeats what the old sender has sent.
        detail = f"would be {fate}: {verdict.detail}" if verdict.detail else f"would be {fate}"
        verdict = Verdict(State.SUPPRESSED, Reason.SHADOW, detail)
    return Decision(case.notification, verdict, repin=True, check=check)


def _plan(match: Match, recipient_id: str, project: Project, standing: Standing, now: float) -> list[Case]:
    occurrence, rule = match.occurrence, match.rule
    origin = occurrence.origin
    priority = CAMPAIGN_TIER if origin.topic == CAMPAIGN_TOPIC else rule.priority_for(occurrence.event)
    profile: dict[str, Any] | None = standing.profiles.get(recipient_id)
    if inline := match.inline.get(recipient_id):
        profile = (profile or {"id": recipient_id}) | inline
    ids = [notification_id(origin.id, rule.name, recipient_id, channel) for channel in rule.all_channels]
    first = len(rule.channels)
    cases = []
    for index, channel in enumerate(rule.all_channels):
        notification = Notification(ids[index], origin, rule.name, recipient_id, channel, priority, 0)
        standby = None
        if rule.fallback:
            notification.fallback_id = next(iter(ids[max(index + 1, first) :]), None)
            if index >= first:
                step = rule.fallback[index - first]
                standby = Standby(
                    [ids[:first], *([one] for one in ids[first:index])], step.after, step.unless
                )
        notification.terms = _terms(match, channel, project, bool(inline), standby)
        case = Case(notification, occurrence, rule, profile, project, standing, now, is_new=True)
        notification.planned_at = planned_time(case)
        start = notification.planned_at or origin.occurred_at
        if occurrence.replayed_at and not origin.sealed:  # a secret's life is never stretched
            start = max(start, occurrence.replayed_at)
        notification.expires_at = case.expiry_from(start)
        cases.append(case)
    return cases


def _terms(match: Match, channel: str, project: Project, inline: bool, standby: Standby | None) -> Terms:
    rule, asked = match.rule, match.occurrence.event.template_id
    of_rule = rule.category or rule.mandatory or rule.off_by_default
    if not (of_rule or match.cancel_key or inline or standby or asked):
        return NO_TERMS
    category = project.settings.categories.get(rule.category or "")
    default = "opt_in" if category and category.opt_in else "off" if channel in rule.off_by_default else "on"
    return Terms(rule.category, rule.mandatory, default, match.cancel_key, inline, asked, standby)  # type: ignore[arg-type]
