"""Makes the message of a notification or a digest, from the template versions that are pinned to it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from markupsafe import Markup, escape

from ..schema.notification import Notification, Verdict
from ..schema.states import Reason, State
from .jinja import MAX_PART_LENGTH, EvaluationError, MissingVariable, Null
from .message import HEADER_PARTS, MessageTemplate
from .variables import event_variables, recipient_variables

_JOINED_LENGTH = 50_000
_JOINED_SHORT_LENGTH = 300  # where there is no subject, as in a text message
_SEPARATORS = {"html": "\n<hr>\n"}
_NO_UNSUBSCRIBE_URL, _NO_PREFERENCES_URL = Null(name="unsubscribe_url"), Null(name="preferences_url")


def versions_of(notification: Notification) -> list[str]:
    pinned = (one.template_version for one in (notification, *notification.members))
    return [version for version in pinned if version]


def compose(
    notification: Notification,
    data: dict[str, Any],
    templates: Mapping[str, MessageTemplate],
    unsubscribe_url: str | None = "[unsubscribe link]",
    preferences_url: str | None = "[preferences link]",
) -> dict[str, str] | Verdict:
    """The parts of the message, or the verdict on one that cannot be rendered."""
    recipient = recipient_variables(msgspec.json.decode(notification.profile))
    recipient["unsubscribe_url"] = unsubscribe_url or _NO_UNSUBSCRIBE_URL
    recipient["preferences_url"] = preferences_url or _NO_PREFERENCES_URL
    variables = event_variables(notification.event, data) | recipient
    try:
        if members := notification.members:
            items = [event_variables(one.event, msgspec.json.decode(one.event.data)) for one in members]
            count = len(members) + notification.terms.unlisted
            if not notification.template_version:
                filled = [
                    (_template(one, templates), item | recipient)
                    for one, item in zip(members, items, strict=True)
                ]
                return _joined(filled, count)
            variables |= items[-1] | {"digest": {"count": count, "items": items}}
        return _template(notification, templates).render(variables)
    except EvaluationError as error:
        reason = Reason.MISSING_VARIABLE if isinstance(error, MissingVariable) else Reason.TEMPLATE_ERROR
        return Verdict(State.DEAD, reason, str(error))


def _template(notification: Notification, templates: Mapping[str, MessageTemplate]) -> MessageTemplate:
    if template := templates.get(notification.template_version or ""):
        return template
    raise EvaluationError("its template version is not stored")


def _joined(members: list[tuple[MessageTemplate, dict[str, Any]]], count: int) -> dict[str, str]:
    """The members' own messages one after another, in the first one's layout. (+N) stands for the rest."""
    contents = (template.render_content(variables) for template, variables in members)
    shown = [next(contents)]
    room = _JOINED_LENGTH if "subject" in shown[0] else _JOINED_SHORT_LENGTH
    for content in contents:
        wanted = (*shown, content)
        if (
            sum(len(one.get("text") or one.get("body") or one.get("html", "")) for one in wanted) > room
            or sum(len(text) for one in wanted for text in one.values()) > MAX_PART_LENGTH
        ):
            break
        shown.append(content)
    joined = {}
    for part in dict.fromkeys(part for content in shown for part in content):
        if part not in ("text", "html", "body"):
            texts = [next(content[part] for content in shown if part in content)]
            left_out = count - 1 if part in HEADER_PARTS else 0
        else:
            texts, left_out = [_body(content, part) for content in shown], count - len(shown)
        joined[part] = _SEPARATORS.get(part, "\n\n").join(texts) + (f" (+{left_out})" if left_out else "")
    return members[0][0].frame(joined, members[0][1])


def _body(content: dict[str, str], part: str) -> str:
    """Members may come from templates that have only one of text and html."""
    if part in content:
        return content[part]
    if part == "html":
        return str(escape(content.get("text", ""))).replace("\n", "<br>\n")
    return Markup(content.get("html", "")).striptags()
