"""Times as people write them. What could mean two moments is refused, with the way to say which."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from .units import parse_duration

_EXPECTED = "should be a time such as 2027-01-31T09:00:00Z"


def parse_time(text: str, zone: tzinfo | None) -> datetime:
    """ISO 8601 or Unix time. One without an offset is in `zone`; a bare date is its midnight, or UTC's."""
    text = text.strip()
    if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{13}", text):
        return datetime.fromtimestamp(
            float(text) / (1000 if text.isdecimal() and len(text) == 13 else 1), UTC
        )
    if re.match(r"\d\d?[./-]\d\d?[./-]\d\d", text):
        raise ValueError(f"day and month could be either way round; it {_EXPECTED}")
    iso = re.sub(r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3", text.upper())
    try:
        moment = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", iso))
    except ValueError:
        raise ValueError(_EXPECTED) from None
    if not 1970 <= moment.year < 3000:
        raise ValueError(_EXPECTED)
    if not moment.tzinfo and not zone and ":" in text:
        raise ValueError("has no offset; add Z or one such as +01:00, or name its --timezone")
    return moment if moment.tzinfo else moment.replace(tzinfo=zone or UTC)


def parse_time_or_age(text: str) -> datetime:
    """For options: a time, or how long ago, such as 2h."""
    if re.fullmatch(r"[\d.]+ ?[a-z]+([\d.]+[a-z]+)*", text):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    try:
        return parse_time(text, None)
    except ValueError:
        raise ValueError(f"{_EXPECTED}, or an age such as 2h") from None


def parse_end_or_age(text: str) -> datetime:
    """Likewise, but a bare date means the end of that day."""
    is_date = re.fullmatch(r"\d{4}[-/.]?\d\d[-/.]?\d\d", text.strip())
    return parse_time_or_age(text) + timedelta(days=bool(is_date))
