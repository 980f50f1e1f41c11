"""What APNs and FCM share: a push's parts, Apple's headers, and the size limit."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from ...config.settings import ProviderSettings
from ...schema.ids import digest
from .base import Message, Unsendable

MAX_PAYLOAD = 4096
_MAX_COLLAPSE_ID = 64
_JOINER = "\u200d"


class PushSettings(ProviderSettings):
    address = "device"
    parts = (("title", "body"),)
    optional_parts = ("data", "badge", "sound", "collapse_id")


class Push:
    def __init__(self, message: Message, reserved: re.Pattern[str] | None = None) -> None:
        notification, parts = message.notification, message.parts
        self._message = message
        self._texts = {part: parts[part] for part in ("title", "body") if parts.get(part, "").strip()}
        if not self._texts:
            raise Unsendable("title and body are both empty")

        data = message.structured("data", dict[str, Any]) or {}
        for key in data:
            if key in ("aps", "postbell_id") or (reserved and reserved.fullmatch(key)):
                raise Unsendable("data: has a reserved key")
        self.data = data | {"postbell_id": notification.id}

        badge = parts.get("badge", "").strip()
        if not re.fullmatch(r"[0-9]{0,9}", badge):
            raise Unsendable("badge: should be a whole number")
        self.badge = int(badge) if badge else None
        self.sound = parts.get("sound", "").strip() or None

        chosen = parts.get("collapse_id", "").strip()
        self.has_own_collapse_id = bool(chosen)
        # It travels in a header. A hash, unlike a cut, keeps different ids different.
        fits = len(chosen) <= _MAX_COLLAPSE_ID and chosen.isascii() and chosen.isprintable()
        self.collapse_id = (chosen if fits else digest(chosen)) or notification.id

    def aps(self) -> dict[str, Any]:
        """Apple's dictionary, without the alert."""
        return without_none(badge=self.badge, sound=self.sound)

    def apple_headers(self) -> dict[str, str]:
        message = self._message
        return {
            "apns-push-type": "alert",
            "apns-priority": "10" if message.urgent else "5",
            # 0 asks for one try, where a time that has passed may get none.
            "apns-expiration": str(int(message.notification.expires_at) if message.lifetime() >= 1 else 0),
            "apns-collapse-id": self.collapse_id,
        }

    def fit(self, encode: Callable[[dict[str, str]], bytes], limit: int = MAX_PAYLOAD) -> bytes:
        """Encode the title and body, cut as little as the limit allows. The longer is cut first."""
        if len(whole := encode(self._texts)) <= limit:
            return whole

        def within(length: int) -> bytes:
            return encode({part: _cut(text, length) for part, text in self._texts.items()})

        length = bisect_right(range(1, limit), limit, key=lambda length: len(within(length)))
        if not length:
            raise Unsendable(f"data: leaves no room for text in a push of {MAX_PAYLOAD} bytes")
        return within(length)


def without_none(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    # A letter keeps its marks, and an emoji its skin tone and what is joined to it.
    while length and (
        unicodedata.category(text[length]) in ("Mn", "Mc", "Me", "Sk")
        or _JOINER in text[length - 1 : length + 1]
    ):
        length -= 1
    return text[:length] + "…"
