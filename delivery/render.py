"""Renders a notification from the template version and the inputs that are pinned to it."""

from collections.abc import Iterable

from ..config.compose import compose, versions_of
from ..config.message import MessageTemplate
from ..schema.notification import Notification, Verdict
from ..schema.states import Reason, State
from ..store.keyring import Unsealable
from ..store.runtime import Runtime
from ..store.secrets import full_data
from ..store.trail import load_templates
from ..telemetry.logs import locate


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

    def render(self, notification: Notification) -> dict[str, str] | Verdict:
        """The parts of the message, or the verdict on one that cannot be rendered."""
        try:
            return compose(
                notification, full_data(notification.event, self._runtime.keyring), self._templates
            )
        except Unsealable as error:
            return Verdict(State.DEAD, Reason.SECRET_UNREADABLE, str(error))
        except Exception as error:
            return Verdict(State.DEAD, Reason.INTERNAL_ERROR, locate(error))
