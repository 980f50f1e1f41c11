"""Loads a project, and checks that its parts fit together."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from ..schema.errors import Location
from .document import ConfigError, Document, suggest
from .project import Project, ProviderKinds, stamp_of
from .sections import Section
from .settings import ProviderSettings, Settings
from .templates import Templates

_FOR_PHONES = {"countries", "prices", "budget", "per_number", "adjacent", "verified_event"}


def load_project(path: Path, kinds: ProviderKinds) -> Project:
    """Raises a ConfigError that names the file, line, key and cause of each fault."""
    config_stamp = stamp_of(path)
    document = Document(path, expand_variables=True)
    if not document.content:  # a failed export, which would leave every event without a rule
        document.fault((), "the file is empty")
    for where, cause in document.unset.items():
        if where[0] != "providers":
            document.fault(where, cause)
    document.raise_faults()
    settings = document.validate(Settings.model_validate, keys=_keys_of(Section))
    _check_names(document, settings, kinds)
    providers = {
        name: _provider(document, name, kinds[keys["kind"]], settings.priorities)
        for name, keys in settings.providers.items()
    }
    kind_of_channel = {
        name: ProviderSettings
        if channel.external
        else kinds[settings.providers[channel.providers[0]]["kind"]]
        for name, channel in settings.channels.items()
    }
    addresses = {
        name: settings.channels[name].address or kind.address for name, kind in kind_of_channel.items()
    }
    _check_unsubscribe(document, settings, addresses)
    directory = path.parent / settings.templates
    stamp = config_stamp, stamp_of(*directory.rglob("*"))
    templates = Templates(directory, settings.default_locale)
    _check_templates(document, settings, templates, kind_of_channel)
    return Project(
        path,
        settings,
        templates,
        providers,
        addresses,
        stamp,
    )


def _keys_of(section: type[Section]) -> set[str]:
    own = {field.alias or name for name, field in section.model_fields.items()}
    return own.union(*map(_keys_of, section.__subclasses__()))


def _provider(
    document: Document, name: str, kind: type[ProviderSettings], tiers: Collection[str]
) -> ProviderSettings | ConfigError:
    """A fault is kept for those who need the provider, since only they have its variables and key files."""
    at = ("providers", name)
    if unset := [
        document.describe(where, cause) for where, cause in document.unset.items() if where[:2] == at
    ]:
        return ConfigError(unset)
    try:
        provider = document.validate(kind.model_validate, at, _keys_of(kind))
    except ConfigError as error:
        return error
    if unknown := [tier for tier in provider.tiers_named() if tier not in tiers]:
        return ConfigError(
            [document.describe(at, f"there is no priority {unknown[0]!r}{suggest(unknown[0], tiers)}")]
        )
    return provider


def _check_names(document: Document, settings: Settings, kinds: ProviderKinds) -> None:
    def known(where: Location, names: Iterable[str], among: Collection[str], what: str) -> None:
        for name in names:
            if name not in among:
                hint = suggest(name, among) or f"; there are: {', '.join(among) or 'none'}"
                document.fault(where, f"there is no {what} {name!r}{hint}")

    def unique(section: Location, names: list[str]) -> None:
        seen = set()
        for index, name in enumerate(names):
            if name in seen:
                document.fault((*section, index), f"{name} is given twice")
            seen.add(name)

    unique(
        ("sources",),
        [source.topic for source in settings.sources] + [source.topic for source in settings.profiles],
    )
    rule_names = [rule.name for rule in settings.rules]
    unique(("rules",), rule_names)
    for name, keys in settings.providers.items():
        known(("providers", name, "kind"), [str(keys.get("kind", ""))], kinds, "kind")
    for name, channel in settings.channels.items():
        known(("channels", name, "providers"), channel.providers, settings.providers, "provider")
        known(("channels", name, "limits"), channel.limits, settings.priorities, "priority")
        known(
            ("channels", name, "cap"),
            channel.cap.priorities if channel.cap else (),
            settings.priorities,
            "priority",
        )
    webhooks = [name for name, keys in settings.providers.items() if keys.get("kind") == "webhook"]
    known(
        ("status",), [sink.webhook for sink in settings.status if sink.webhook], webhooks, "webhook provider"
    )
    for index, rule in enumerate(settings.rules):
        unique(("rules", index, "channels"), rule.all_channels)
        known(("rules", index, "channels"), rule.all_channels, settings.channels, "channel")
        known(
            ("rules", index, "off_by_default"),
            rule.off_by_default,
            rule.all_channels,
            "such channel of this rule:",
        )
        known(("rules", index, "cancels"), [one.rule for one in rule.cancels if one.rule], rule_names, "rule")
        if settings.categories and rule.category:  # a misspelt opt-in category would be sent to everyone
            known(("rules", index, "category"), [rule.category], settings.categories, "category")
        known(("rules", index, "priority"), [rule.priority], settings.priorities, "priority")
        known(("rules", index, "event_priorities"), rule.event_priorities, settings.priorities, "priority")
    document.raise_faults()

    for name, channel in settings.channels.items():
        addresses = {kinds[settings.providers[provider]["kind"]].address for provider in channel.providers}
        if len(addresses) > 1:
            document.fault(("channels", name, "providers"), "they do not send to the same kind of address")
        for key in (
            channel.model_fields_set & _FOR_PHONES if (addresses or {channel.address}) != {"phone"} else ()
        ):
            document.fault(("channels", name, key), "is only for a channel of phone numbers")
    document.raise_faults()


def _check_unsubscribe(document: Document, settings: Settings, addresses: Mapping[str, str | None]) -> None:
    for index, rule in enumerate(() if settings.public_url else settings.rules):
        tiers = [
            name for name in (rule.priority, *rule.event_priorities) if settings.priorities[name].unsubscribe
        ]
        if tiers and not rule.mandatory and "email" in map(addresses.get, rule.all_channels):
            cause = f"{tiers[0]} email has an unsubscribe link, which needs public_url"
            document.fault(
                ("rules", index),
                f"{cause}; if your own template has one, set priorities.{tiers[0]}.unsubscribe to false",
            )
    document.raise_faults()


def _check_templates(
    document: Document, settings: Settings, templates: Templates, kind_of_channel: ProviderKinds
) -> None:
    faults = [
        document.describe(
            ("rules", index, "template"),
            f"rule {rule.name} sends on {channel}, but there is no {channel} section in "
            f"{settings.templates}/{name}.{settings.default_locale}.yaml",
        )
        for index, rule in enumerate(settings.rules)
        for name in rule.templates()
        for channel in rule.all_channels
        if not templates.find(name, channel)
    ]
    for template in templates:
        channel, parts = template.source.channel, template.source.parts
        file = templates.files[template.version]
        if channel not in kind_of_channel:
            # A section for a channel that is not set up is harmless, unless it is a slip of the pen.
            if hint := suggest(channel, kind_of_channel):
                faults.append(file.describe((channel,), f"there is no such channel{hint}"))
        elif groups := kind_of_channel[channel].parts:
            allowed = [part for group in (*groups, kind_of_channel[channel].optional_parts) for part in group]
            faults += [
                file.describe((channel, part), f"unknown key; there are: {', '.join(allowed)}")
                for part in parts
                if part not in allowed
            ]
            faults += [
                file.describe((channel,), f"needs {' or '.join(group)}")
                for group in groups
                if not parts.keys() & set(group)
            ]
    if faults:
        raise ConfigError(faults)
