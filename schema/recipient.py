"""Recipients and what they have agreed to."""

import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import Annotated, Any
from zoneinfo import available_timezones

import phonenumbers
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from .event import Rejected, check_value
from .fields import Id, Text, id_text

_EMAIL = re.compile(r"[^\s@<>,;\"]+@[^\s@<>,;\".]+(\.[^\s@<>,;\".]+)+")
_LOCALE = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8})*")


def email_address(text: str) -> str:
    if not _EMAIL.fullmatch(text):
        raise ValueError("is not one email address")
    return text


def phone_number(text: str) -> str:
    try:
        number = phonenumbers.parse(re.sub(r"^'?(00|\+)", "+", text))
    except phonenumbers.NumberParseException:
        raise ValueError("needs a + and the country code, as in +12025550111") from None
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        raise ValueError("has too many or too few digits for its country")
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def as_address(text: str) -> str | None:
    """An email address or a phone number in the spelling that it is searched by."""
    with suppress(ValueError):
        return (email_address if "@" in text else phone_number)(text.strip()).lower()
    return None


@lru_cache(maxsize=4096)
def phone_country(phone: str) -> str:
    number = phonenumbers.parse(phone)
    assigned = phonenumbers.region_code_for_number(number)
    return assigned or phonenumbers.region_code_for_country_code(number.country_code or 0)


def canonical_locale(text: str) -> str:
    """de_at as de-AT, zh-hant as zh-Hant."""
    tag = text.lower().replace("_", "-")
    if not _LOCALE.fullmatch(tag):
        raise ValueError("is not a language tag such as en or de-AT")
    language, *rest = tag.split("-")
    return "-".join([language, *(part.title() if len(part) == 4 else part.upper() for part in rest)])


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def zone_name(text: str) -> str:
    if text.lower() not in _zones():
        raise ValueError("is not an IANA time zone such as Europe/Vienna")
    return _zones()[text.lower()]


Locale = Annotated[Text, AfterValidator(canonical_locale)]
Zone = Annotated[Text, AfterValidator(zone_name)]


class Profile(BaseModel):
    """Who a recipient is and where they are reached. A field that is not given stays as it is."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: Text | None = None
    email: Annotated[Text, AfterValidator(email_address)] | None = None
    phone: Annotated[Text, BeforeValidator(id_text), AfterValidator(phone_number)] | None = None
    locale: Locale | None = None
    timezone: Zone | None = None
    active: bool = True
    attributes: dict[str, Any] = Field(default_factory=dict, description="Merged key by key; null removes.")

    @field_validator("attributes")
    @classmethod
    def _storable(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        try:
            check_value(attributes)
        except Rejected as error:
            raise ValueError(str(error)) from None
        return attributes


class Recipient(Profile):
    id: Id
