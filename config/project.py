"""A loaded project: its settings, templates and providers, with the look-ups that the roles need."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import translate
from functools import lru_cache
from pathlib import Path

from ..schema.notification import Notification
from .document import ConfigError
from .rules import Rule
from .settings import ProfileSource, ProviderSettings, Settings, Source, Tier, default_limits
from .templates import Templates

ProviderKinds = Mapping[str, type[ProviderSettings]]


def stamp_of(*paths: Path) -> set[tuple[Path, int, int, int]]:
    """Changes whenever one of the files is edited, replaced or removed."""
    stamps = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps.add((path, status.st_ino, status.st_mtime_ns, status.st_size))
    return stamps


class Project:
    def __init__(
        self,
        path: Path,
        settings: Settings,
        templates: Templates,
        providers: Mapping[str, ProviderSettings | ConfigError],
        addresses: Mapping[str, str | None],
        stamp: object,
    ) -> None:
        self.stamp = stamp  # of its files, from before they were read
        self.path = path
        self.settings = settings
        self.templates = templates
        self.addresses = addresses  # by channel: the recipient's field that it needs
        self._providers = providers
        self.rules = {rule.name: rule for rule in settings.rules}
        self.lanes = sorted({tier.lane for tier in settings.priorities.values()})
        self.limits = {
            (name, tier): channel.limits.get(tier, default_limits(addresses[name] or name, tier))
            for name, channel in settings.channels.items()
            for tier in settings.priorities
        }
        intake = [Source(topic=self.intake_topic(tier), start="earliest") for tier in settings.priorities]
        self.sources = {source.topic: source for source in (*intake, *settings.sources)}
        self.topics: dict[str, Source | ProfileSource] = {
            one.topic: one for one in settings.profiles
        } | self.sources
        self.categories = {*settings.categories, *(rule.category for rule in settings.rules if rule.category)}
        self._in_app = {
            name
            for name, channel in settings.channels.items()
            if any(settings.providers[one]["kind"] == "in_app" for one in channel.providers)
        }
        self._patterns = [(re.compile("|".join(map(translate, rule.event))), rule) for rule in settings.rules]
        self.rules_for = lru_cache(maxsize=4096)(self._rules_for)

    def current_stamp(self) -> object:
        return stamp_of(self.path), stamp_of(*self.templates.directory.rglob("*"))

    def provider(self, name: str) -> ProviderSettings:
        """Only a process that asks for a provider needs its credentials in the environment."""
        provider = self._providers[name]
        if isinstance(provider, ConfigError):
            raise provider
        return provider

    def require_providers(self, names: Iterable[str]) -> None:
        unusable = [self._providers[name] for name in dict.fromkeys(names)]
        if faults := [
            fault for error in unusable if isinstance(error, ConfigError) for fault in error.faults
        ]:
            raise ConfigError(faults)

    def longest_timeout(self) -> float:
        return max(
            (one.timeout for one in self._providers.values() if isinstance(one, ProviderSettings)), default=0
        )

    def tier(self, name: str) -> Tier:
        """A tier that has been removed still has messages on their way."""
        return self.settings.priorities.get(name) or Tier()

    def is_split(self, channel: str) -> bool:
        """Whether any of several providers can take its messages. A device belongs to one."""
        return len(self.settings.channels[channel].providers) > 1 and self.addresses[channel] != "device"

    def is_in_app(self, channel: str) -> bool:
        return channel in self._in_app

    def campaign_rules(self, event_type: str) -> list[Rule]:
        """A rule with an audience of its own would tell it once for every member."""
        return [rule for rule in self.rules_for(event_type) if rule.channels and not (rule.to or rule.topic)]

    def campaign_channels(self, event_type: str) -> list[str]:
        return sorted({channel for rule in self.campaign_rules(event_type) for channel in rule.all_channels})

    def link(self, path: str) -> str | None:
        return f"{str(self.settings.public_url).rstrip('/')}/{path}" if self.settings.public_url else None

    def callback_url(self, provider: str) -> str | None:
        return self.link(f"callbacks/{provider}")

    def can_unsubscribe(self, notification: Notification) -> bool:
        is_email = self.addresses.get(notification.channel) == "email"
        return is_email and self.tier(notification.priority).unsubscribe and not notification.terms.mandatory

    def intake_topic(self, tier: str) -> str:
        return f"{self.settings.namespace}.intake.{tier}"

    def urgency(self, tier: str) -> tuple[bool, bool]:
        """Sorts tiers, the most urgent first."""
        settings = self.settings.priorities.get(tier)
        return (not settings.urgent, settings.lane != "priority") if settings else (True, True)

    def _rules_for(self, event_type: str) -> list[Rule]:
        return [rule for pattern, rule in self._patterns if pattern.match(event_type)]
