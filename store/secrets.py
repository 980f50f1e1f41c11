"""Splits an event's secret fields from its data, and joins them again where they are needed."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from ..schema.notification import Origin
from .keyring import Keyring


def split_secrets(data: dict[str, Any], paths: Iterable[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data with its secret fields masked, and those fields. A path such as otp.code takes all of otp."""
    keys = {
        key
        for path in paths
        for spelling in (path, path.removeprefix("data."))
        for key in (spelling, re.split(r"[.\[]", spelling)[0])
    }
    if keys.isdisjoint(data):
        return data, {}
    secret = {key: data[key] for key in data if key in keys}
    return data | dict.fromkeys(secret, "[secret]"), secret


def full_data(event: Origin, keyring: Keyring) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.json.decode(event.data)
    if event.sealed:
        data |= msgspec.json.decode(keyring.open(event.sealed, event.id))
    return data
