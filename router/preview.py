"""The message that a notification would be, for shadow rules and dry runs."""

from ..config.project import Project
from ..schema.notification import Notification, Verdict
from .rules import Occurrence


def rendered(
    notification: Notification, occurrence: Occurrence, project: Project
) -> dict[str, str] | Verdict:
    """For a notification that was decided under this project."""
    template = project.templates.versions[notification.template_version or ""]
    return template.fill(notification, occurrence.event.data)
