"""The kinds of provider, one file each."""

from typing import Any

from .base import Provider
from .sendgrid import SendGrid
from .twilio import Twilio
from .webhook import Webhook

PROVIDERS: dict[str, type[Provider[Any]]] = {"sendgrid": SendGrid, "twilio": Twilio, "webhook": Webhook}
KINDS = {kind: provider.Settings for kind, provider in PROVIDERS.items()}
