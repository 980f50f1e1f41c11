"""The kinds of provider, one file each."""

from typing import Any

from .apns import Apns
from .base import Provider
from .fcm import Fcm
from .sendgrid import SendGrid
from .smtp import Smtp
from .twilio import Twilio
from .webhook import Webhook

PROVIDERS: dict[str, type[Provider[Any]]] = {
    "apns": Apns,
    "fcm": Fcm,
    "sendgrid": SendGrid,
    "smtp": Smtp,
    "twilio": Twilio,
    "webhook": Webhook,
}
KINDS = {kind: provider.Settings for kind, provider in PROVIDERS.items()}
