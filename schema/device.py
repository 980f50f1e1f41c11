"""A device that takes push notifications."""

import re
from typing import Annotated

from msgspec import Struct
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from .fields import Id, Text
from .ids import digest

DEVICE = "device"  # the kind of address of a push channel


def _canonical(token: str) -> str:
    return token.lower() if re.fullmatch(r"[0-9a-fA-F]+", token) else token


Token = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_:.=+/-]{1,4096}$"), AfterValidator(_canonical)]


def device_id(token: str) -> str:
    return digest("device", _canonical(token))


class Registration(BaseModel):
    model_config = ConfigDict(extra="forbid")

    token: Token
    provider: Text = Field(description="A push provider's name, or ios, android or web if that leaves one.")
    app_version: Id | None = None
    replaces: Token | None = Field(None, description="The token that this one was refreshed from.")


class Device(Struct, gc=False):
    id: str
    recipient_id: str
    provider: str
    token: str
    app_version: str | None = None
    registered_at: float | None = None
