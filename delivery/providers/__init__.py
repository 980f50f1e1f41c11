"""The kinds of provider, one file each, and the names that a provider in another package imports."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ...config.settings import Credential, ProviderSettings
from ...schema.errors import PostbellError
from ...schema.receipt import Effect, Receipt, Status
from .apns import Apns
from .base import (
    Callback,
    Message,
    Misconfigured,
    Provider,
    Refused,
    Throttled,
    Unavailable,
    Unknown,
    Unsendable,
    Unsigned,
)
from .fcm import Fcm
from .http import HttpProvider
from .in_app import InApp
from .sendgrid import SendGrid
from .smtp import Smtp
from .twilio import Twilio
from .webhook import Webhook

__all__ = [
    "Callback",
    "Credential",
    "Effect",
    "HttpProvider",
    "Message",
    "Misconfigured",
    "Provider",
    "ProviderSettings",
    "Receipt",
    "Refused",
    "Status",
    "Throttled",
    "Unavailable",
    "Unknown",
    "Unsendable",
    "Unsigned",
]

PROVIDERS: dict[str, type[Provider[Any]]] = {
    "apns": Apns,
    "fcm": Fcm,
    "in_app": InApp,
    "sendgrid": SendGrid,
    "smtp": Smtp,
    "twilio": Twilio,
    "webhook": Webhook,
}


@cache
def provider_classes() -> dict[str, type[Provider[Any]]]:
    """By kind: our own, and those that installed packages name as entry points."""
    found = dict(PROVIDERS)
    for entry in entry_points(group="postbell.providers"):
        try:
            provider = entry.load()
        except Exception as error:
            raise PostbellError(
                f"The provider {entry.name} ({entry.value}) cannot be loaded: {error!r}"
            ) from None
        if entry.name in found or not (
            isinstance(provider, type) and issubclass(provider, Provider) and hasattr(provider, "Settings")
        ):
            raise PostbellError(
                f"{entry.value} should be a Provider with Settings, under a kind that is not taken"
            )
        found[entry.name] = provider
    return found


def provider_kinds() -> dict[str, type[ProviderSettings]]:
    return {kind: provider.Settings for kind, provider in provider_classes().items()}
