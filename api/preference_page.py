"""The page on which recipients make their own choices, reached by a signed link."""

import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import BaseModel

from ..config.project import Project
from ..operations.preferences import Preferences, change_preferences
from ..operations.suppress import listed_addresses
from ..schema.errors import InvalidField
from ..schema.preferences import About, Preference, choice_for
from ..store.address_key import LINK_LIFE
from ..store.recipients import Choice, load_preferences, load_recipient, save_choices
from .endpoint import SIGNED, Endpoints, Request, validated
from .pages import page, read_form
from .problems import Problem

endpoint = Endpoints()
_LABELS = {"sms": "Text messages", "push": "Push notifications", "in_app": "In the app"}


class PreferencesLink(BaseModel):
    url: str
    expires_at: datetime


class Switch(NamedTuple):
    group: str  # channels or categories
    name: str
    label: str
    is_on: bool


@endpoint("POST /api/recipients/{id}/preferences-link", "recipients", PreferencesLink, status=201)
async def issue_preferences_link(request: Request) -> PreferencesLink:
    """A link to this recipient's preference page. Whoever has it can change their choices."""
    runtime, expires_at = request.runtime, int(time.time() + LINK_LIFE)
    token = (await runtime.address_key()).preferences_token(request.path("id"), expires_at)
    if not (url := runtime.project.link(f"preferences/{token}")):
        raise InvalidField("public_url", "is not set in the configuration")
    return PreferencesLink(url=url, expires_at=datetime.fromtimestamp(expires_at, UTC))


@endpoint("GET /preferences/{token}", SIGNED, str, media_type="text/html")
async def show_preference_page(request: Request) -> web.Response:
    """The recipient's page. Opening it changes nothing."""
    if not (recipient_id := await _holder(request)):
        return _expired()
    return await _page(request, recipient_id)


@endpoint("POST /preferences/{token}", SIGNED, str, media_type="text/html")
async def save_preference_page(request: Request) -> web.Response:
    """Its form. Only what the recipient changed is stored: a switch that was left alone is no consent."""
    if not (recipient_id := await _holder(request)):
        return _expired()
    runtime, form = request.runtime, await read_form(request.http)
    changes: dict[str, Any] = {}
    for switch in _switches(runtime.project, []):
        field = f"{switch.group}.{switch.name}"
        if f"was.{field}" in form and (field in form) != (form[f"was.{field}"] == "on"):
            changes.setdefault(switch.group, {})[switch.name] = {"enabled": field in form}
    times = [form.get(name, "") for name in ("quiet_from", "quiet_until")]
    for name, value in {
        "frequency": form.get("frequency"),
        "quiet_hours": "-".join(times) * any(times),
    }.items():
        if f"was.{name}" in form and value != form[f"was.{name}"]:
            changes[name] = value or None
    try:
        wanted = validated(Preferences, changes)
    except Problem:
        return await _page(
            request,
            recipient_id,
            422,
            refusal="Nothing was saved. Give two different times for the quiet hours, or none.",
        )
    await save_choices(
        runtime.database,
        _overruling(runtime.project, await load_preferences(runtime.database, recipient_id), changes),
    )
    await change_preferences(runtime, recipient_id, wanted, "page", replace=False)
    return await _page(request, recipient_id, notice="Your choices are saved.")


async def _holder(request: Request) -> str | None:
    claim = (await request.runtime.address_key()).read_preferences_token(request.http.match_info["token"])
    if not claim:
        raise Problem(401, "This link is not complete, or is not one of ours.")
    return claim[0] if time.time() < claim[1] else None


def _expired() -> web.Response:
    return page("notice", 410, title="This link has expired", text="Use the link in a more recent message.")


def _switches(project: Project, stored: list[Preference]) -> list[Switch]:
    def is_on(about: About, default: bool) -> bool:
        return bool(choice.value) if (choice := choice_for(about, "enabled", stored)) else default

    rules = [rule for rule in project.rules.values() if not rule.mandatory]
    switches = []
    for name in project.settings.channels:
        using = [rule for rule in rules if name in rule.all_channels]
        if using and (project.addresses[name] or project.is_in_app(name)):
            default = not all(name in rule.off_by_default for rule in using)
            switches.append(
                Switch(
                    "channels", name, _LABELS.get(name, _label(name)), is_on(About(name, None, ""), default)
                )
            )
    for name in dict.fromkeys(rule.category for rule in rules if rule.category):
        category = project.settings.categories.get(name)
        needs_a_yes = (
            category
            and category.opt_in
            and not any(one.category == name and one.value is True for one in stored)
        )
        switches.append(
            Switch("categories", name, _label(name), not needs_a_yes and is_on(About("", name, ""), True))
        )
    return switches


def _overruling(project: Project, stored: list[Preference], changes: dict[str, Any]) -> list[Choice]:
    """Takes back each finer yes that would win over a switch that is turned off."""
    channels, categories = (
        {name for name, change in changes.get(group, {}).items() if not change["enabled"]}
        for group in ("channels", "categories")
    )
    return [
        Choice(one.recipient_id, "enabled", None, one.channel, one.category, one.type, origin="page")
        for one in stored
        if one.value is True
        and (
            (one.channel in channels and (one.category or one.type))
            or (one.category in categories and one.channel)
            or (one.type and any(rule.category in categories for rule in project.rules_for(one.type)))
        )
    ]


def _label(name: str) -> str:
    return name.replace("_", " ").replace("-", " ").capitalize()


async def _page(request: Request, recipient_id: str, status: int = 200, **said: str) -> web.Response:
    runtime = request.runtime
    stored = await load_preferences(runtime.database, recipient_id)
    general = {one.setting: one.value for one in stored if not any(one.specificity())}
    profile = await load_recipient(runtime.database, recipient_id) or {}
    listed = await listed_addresses(runtime, [profile.get("email"), profile.get("phone")])
    return page(
        "preferences",
        status,
        switches=_switches(runtime.project, stored),
        frequency=general.get("frequency", "immediate"),
        quiet_hours=general.get("quiet_hours", ""),
        zone=profile.get("timezone") or runtime.project.settings.default_timezone,
        listed={row["kind"] for row in listed},
        **said,
    )
