"""One notification with all that is needed to decide on it."""

from dataclasses import dataclass
from typing import Any

from ..config.project import Project
from ..config.rules import Rule
from ..config.variables import recipient_variables
from ..schema.device import DEVICE, Device
from ..schema.notification import Notification
from ..store.standing import Standing
from .rules import Occurrence

MAX_DEVICES = 20


@dataclass(slots=True)
class Case:
    notification: Notification
    occurrence: Occurrence
    rule: Rule | None  # None once the rule has been removed
    profile: dict[str, Any] | None  # None while the recipient is unknown
    project: Project
    standing: Standing
    now: float
    is_new: bool = False

    @property
    def zone(self) -> str:
        return (self.profile or {}).get("timezone") or self.project.settings.default_timezone

    @property
    def is_urgent(self) -> bool:
        return self.project.settings.priorities[self.notification.priority].urgent

    def devices(self) -> list[Device] | None:
        """For a push, the recipient's latest devices on the channel's providers."""
        channel = self.notification.channel
        if self.project.addresses[channel] != DEVICE:
            return None
        providers = self.project.settings.channels[channel].providers
        return [
            one
            for one in self.standing.devices_of(self.notification.recipient_id)
            if one.provider in providers
        ][:MAX_DEVICES]

    def variables(self) -> dict[str, Any]:
        return self.occurrence.variables | recipient_variables(self.profile or {})

    def expiry_from(self, start: float) -> float:
        """The event's own expiry replaces the tier's default, but cannot stretch the rule's."""
        own, by_rule = self.occurrence.event.expires_at, self.rule.expires_in if self.rule else None
        if by_rule:
            return min(start + by_rule, own.timestamp()) if own else start + by_rule
        return (
            own.timestamp()
            if own
            else start + self.project.settings.priorities[self.notification.priority].expires_in
        )

    def wait_until(self, moment: float) -> float:
        """Plan a wait, so that expiry counts from its end. Returns when to look again."""
        notification = self.notification
        notification.expires_at = max(notification.expires_at, self.expiry_from(moment))
        notification.planned_at = moment
        return min(moment, notification.expires_at)
