"""Renders a notification from the template version and the inputs that are pinned to it."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from ..config.compose import compose, versions_of
from ..config.message import MessageTemplate
from ..schema.notification import Notification, Verdict
from ..schema.states import Reason, State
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
        self._templates = dict(runtime.project.templates.versions)

    async def fetch_templates(self, notifications: Iterable[Notification]) -> None:
        """Get from the trail the versions that this process's own files do not hold."""
        if (
            lacking := {version for one in notifications for version in versions_of(one)}
            - self._templates.keys()
        ):
            stored = await load_templates(self._runtime.database, lacking)
            self._templates |= {version: MessageTemplate(source) for version, source in stored.items()}

    async def render(self, notification: Notification, standing: Standing, now: float) -> Message | Verdict:
        """The message, or the verdict on one that cannot be rendered."""
        runtime, project = self._runtime, self._runtime.project
        if notification.members:
            notification = replace(notification, members=standing.live_members(notification, now))
        link = None
        if notification.address and project.can_unsubscribe(notification):
            token = (await runtime.address_key()).unsubscribe_token(notification.address, notification.id)
            link = project.link(f"unsubscribe/{token}")
        try:
            # An inbox keeps what it is given, so it gets secret fields masked.
            masked = notification.event.sealed and project.is_in_app(notification.channel)
            data = (
                msgspec.json.decode(notification.event.data)
                if masked
                else full_data(notification.event, runtime.keyring)
            )
            parts = compose(notification, data, self._templates, link)
        except Unsealable as error:
            return Verdict(State.DEAD, Reason.SECRET_UNREADABLE, str(error))
        except Exception as error:
            return Verdict(State.DEAD, Reason.INTERNAL_ERROR, locate(error))
        if isinstance(parts, Verdict):
            return parts
        return Message(
            notification, parts, None, link, project.tier(notification.priority).lane == "priority"
        )
