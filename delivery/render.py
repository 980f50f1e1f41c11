"""Renders a notification from the template version and the inputs that are pinned to it."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from ..config.compose import compose, versions_of
from ..config.message import MessageTemplate
from ..schema.ids import time_of
from ..schema.notification import Notification, Verdict
from ..schema.states import Reason, State
from ..store.address_key import LINK_LIFE
from ..store.keyring import Unsealable
from ..store.runtime import Runtime
from ..store.secrets import full_data
from ..store.standing import Standing
from ..store.trail import load_templates
from ..telemetry.logs import locate
from .providers.base import Message


class Renderer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._templates: dict[str, MessageTemplate] = {}
        self._links_to_preferences = False  # signing a link for every message would be wasted
        self._learn(runtime.project.templates.versions)

    async def fetch_templates(self, notifications: Iterable[Notification]) -> None:
        """Get from the trail the versions that this process's own files do not hold."""
        if (
            lacking := {version for one in notifications for version in versions_of(one)}
            - self._templates.keys()
        ):
            stored = await load_templates(self._runtime.database, lacking)
            self._learn({version: MessageTemplate(source) for version, source in stored.items()})

    async def render(self, notification: Notification, standing: Standing, now: float) -> Message | Verdict:
        """The message, or the verdict on one that cannot be rendered."""
        runtime, project = self._runtime, self._runtime.project
        if notification.members:
            notification = replace(notification, members=standing.live_members(notification, now))
        link = None
        if notification.address and project.can_unsubscribe(notification):
            token = (await runtime.address_key()).unsubscribe_token(notification.address, notification.id)
            link = project.link(f"unsubscribe/{token}")
        own_page = await self._preferences_url(notification) if self._links_to_preferences else None
        try:
            # An inbox keeps what it is given, so it gets secret fields masked.
            masked = notification.event.sealed and project.is_in_app(notification.channel)
            data = (
                msgspec.json.decode(notification.event.data)
                if masked
                else full_data(notification.event, runtime.keyring)
            )
            parts = compose(notification, data, self._templates, link, own_page)
        except Unsealable as error:
            return Verdict(State.DEAD, Reason.SECRET_UNREADABLE, str(error))
        except Exception as error:
            return Verdict(State.DEAD, Reason.INTERNAL_ERROR, locate(error))
        if isinstance(parts, Verdict):
            return parts
        return Message(
            notification, parts, None, link, project.tier(notification.priority).lane == "priority"
        )

    def _learn(self, templates: dict[str, MessageTemplate]) -> None:
        self._templates |= templates
        sources = (one.source for one in templates.values())
        self._links_to_preferences |= any(
            "preferences_url" in text
            for one in sources
            for text in (*one.parts.values(), *one.layout.values())
        )

    async def _preferences_url(self, notification: Notification) -> str | None:
        """An address that came in the event is not known to be the recipient's own, so it gets none."""
        if notification.terms.inline:
            return None
        expires_at = int(
            (notification.planned_at or time_of(notification.id)) + LINK_LIFE
        )  # alike on a retry
        token = (await self._runtime.address_key()).preferences_token(notification.recipient_id, expires_at)
        return self._runtime.project.link(f"preferences/{token}")
