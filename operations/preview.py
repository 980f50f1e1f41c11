"""Renders messages for people to look at: a template with sample data, or what a notification said."""

import time
from typing import Annotated, Any

import msgspec
from pydantic import ValidationError

from ..config.columns import read_recipient
from ..config.compose import compose, versions_of
from ..config.document import suggest
from ..config.message import MessageTemplate
from ..config.project import Project
from ..schema.errors import PostbellError, summary
from ..schema.notification import Notification, Origin, Verdict
from ..store import trail
from ..store.database import Sql

_SAMPLE = {"id": "sample", "name": "Sample Recipient", "email": "sample@example.com", "phone": "+12025550100"}


def read_data(text: str) -> dict[str, Any] | list[dict[str, Any]]:
    """Raises ValueError."""
    return msgspec.json.decode(
        text, type=dict[str, Any] | Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    )


def read_profile(text: str, locale: str | None, timezone: str | None) -> dict[str, Any]:
    """Raises ValueError."""
    named = {key: value for key, value in {"locale": locale, "timezone": timezone}.items() if value}
    try:
        recipient, _ = read_recipient(
            {"id": "sample"} | msgspec.json.decode(text, type=dict[str, Any]) | named, {}
        )
    except ValidationError as error:
        raise ValueError(summary(error)) from None
    return recipient.model_dump(exclude_unset=True)


def preview(
    project: Project,
    name: str,
    channel: str | None,
    profile: dict[str, Any],
    data: dict[str, Any] | list[dict[str, Any]],
) -> dict[str, dict[str, str]]:
    """By channel. Declared examples fill in for missing data. A list of data makes a digest."""
    templates = project.templates
    names = {template.source.name for template in templates}
    if name not in names:
        raise PostbellError(f"There is no template {name!r}{suggest(name, names)}")
    profile = _SAMPLE | {"timezone": project.settings.default_timezone} | profile
    channels = (
        [channel]
        if channel
        else dict.fromkeys(one.source.channel for one in templates if one.source.name == name)
    )
    messages = {}
    for each in channels:
        if template := templates.find(name, each, profile.get("locale")):
            examples = templates.examples[template.version]
            samples = [
                _sample(template, profile, examples | one)
                for one in (data if isinstance(data, list) else [data])
            ]
            whole = msgspec.structs.replace(samples[-1], members=samples)
            message = compose(whole, msgspec.json.decode(whole.event.data), templates.versions)
            if isinstance(message, Verdict):
                raise PostbellError(f"{message.detail}. Pass it in --data, or declare an example.")
            messages[each] = message
    if not messages:
        raise PostbellError(
            f"The template {name} has no section {channel} for this locale or the default one."
        )
    return messages


def _sample(template: MessageTemplate, profile: dict[str, Any], data: dict[str, Any]) -> Notification:
    event = Origin(
        "",
        "sample",
        "preview",
        "",
        time.time(),
        "sample",
        "sample",
        "sample",
        msgspec.Raw(msgspec.json.encode(data)),
    )
    pinned = msgspec.Raw(msgspec.json.encode(profile))
    return Notification(
        "", event, "", "sample", template.source.channel, "", 0, None, template.version, pinned
    )


async def messages_as_sent(sql: Sql, ids: list[str]) -> dict[str, dict[str, str]]:
    """By notification, from its stored template version and inputs. Secret fields read [secret]."""
    notifications = [stored.notification for stored in await trail.load(sql, ids)]
    sources = await trail.load_templates(
        sql, {version for one in notifications for version in versions_of(one)}
    )
    templates = {version: MessageTemplate(source) for version, source in sources.items()}
    messages = {one.id: compose(one, msgspec.json.decode(one.event.data), templates) for one in notifications}
    return {key: message for key, message in messages.items() if not isinstance(message, Verdict)}
