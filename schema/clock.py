"""Times of day in a recipient's zone, across midnight and daylight-saving gaps and folds."""

import re
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, PlainSerializer, PlainValidator, WithJsonSchema

_MINUTES_A_DAY = 24 * 60
_Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]


def parse_time_of_day(text: object) -> int:
    """Minutes after midnight."""
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", str(text).strip())
    if not match:
        raise ValueError("should be a time of day from 00:00 to 23:59")
    return int(match[1]) * 60 + int(match[2])


class QuietHours(NamedTuple):
    """Quiet while the wall clock reads from `start` up to `end`, in minutes after midnight."""

    start: int
    end: int

    def __str__(self) -> str:
        return "-".join(f"{minutes // 60:02}:{minutes % 60:02}" for minutes in self)

    def covers(self, minute_of_day: int) -> bool:
        return (minute_of_day - self.start) % _MINUTES_A_DAY < (self.end - self.start) % _MINUTES_A_DAY


@lru_cache(maxsize=4096)
def parse_quiet_hours(text: str) -> QuietHours:
    times = re.split("[-–]", text)
    if len(times) != 2 or len(set(map(parse_time_of_day, times))) != 2:
        raise ValueError("should be two different times of day, such as 22:00-08:00")
    return QuietHours(*map(parse_time_of_day, times))


def next_change(quiet: tuple[QuietHours, ...], zone: str, now: float) -> tuple[bool, float]:
    """Whether any of the hours are quiet now, and when that next changes."""
    is_quiet, minute = _next_change(quiet, zone, int(now // 60))
    return is_quiet, minute * 60.0


@lru_cache(maxsize=8192)
def _next_change(quiet: tuple[QuietHours, ...], zone: str, minute: int) -> tuple[bool, int]:
    def offset(at: int) -> int:
        return (datetime.fromtimestamp(at * 60, ZoneInfo(zone)).utcoffset() or timedelta()) // timedelta(
            minutes=1
        )

    def is_quiet(at: int) -> bool:
        return any(hours.covers(at + offset(at)) for hours in quiet)

    was_quiet, give_up = is_quiet(minute), minute + 3 * _MINUTES_A_DAY
    while is_quiet(minute) == was_quiet and minute < give_up:
        wall = minute + offset(minute)
        step = min((edge - wall - 1) % _MINUTES_A_DAY + 1 for hours in quiet for edge in hours)
        # If the clocks change on the way, stop there: the wall clock may jump over an edge, or back.
        while step > 1 and offset(minute + step) != offset(minute):
            step //= 2
        minute += step
    return was_quiet, minute


def next_local_time(minute_of_day: int, weekday: str | None, zone: str, now: float) -> float:
    """A time that the clocks skip comes just after the gap, and one that they repeat counts once."""
    today = datetime.fromtimestamp(now, ZoneInfo(zone)).date()
    days = (today + timedelta(days=ahead) for ahead in range(9))
    moments = (
        datetime.combine(day, time(*divmod(minute_of_day, 60)), ZoneInfo(zone)).timestamp()
        for day in days
        if weekday in (None, get_args(_Weekday)[day.weekday()])
    )
    return next(moment for moment in moments if moment > now)


Weekday = Annotated[_Weekday, BeforeValidator(lambda day: str(day).lower())]
TimeOfDay = Annotated[
    int, PlainValidator(parse_time_of_day), WithJsonSchema({"type": "string", "examples": ["09:00"]})
]
QuietHoursText = Annotated[
    QuietHours,
    PlainValidator(lambda text: text if isinstance(text, QuietHours) else parse_quiet_hours(str(text))),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "examples": ["22:00-08:00"]}),
]
