"""Quiet hours and local times, against a clock that is read minute by minute."""

import os
import random
import subprocess
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import pytest

from postbell.schema.clock import QuietHours, next_change, next_local_time

# Half-hour shifts, changes at midnight, negative and two-hour summer time, and odd offsets.
AWKWARD_ZONES = [
    "Europe/Paris",
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Havana",
    "Africa/Casablanca",
    "Antarctica/Troll",
    "Pacific/Chatham",
]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def wall_minute(moment, zone):
    local = datetime.fromtimestamp(moment, ZoneInfo(zone))
    return local.hour * 60 + local.minute


def clock_changes(zone):
    hours = [at("2027-01-01T00:00Z") + 3600 * n for n in range(365 * 24)]
    offsets = [datetime.fromtimestamp(hour, ZoneInfo(zone)).utcoffset() for hour in hours]
    return [
        hour for hour, before, after in zip(hours[1:], offsets, offsets[1:], strict=False) if before != after
    ]


def assert_agrees_with_the_wall_clock(hours, zone, now):
    def quiet(moment):
        minute = wall_minute(moment, zone)
        return any(
            start <= minute < end if start < end else not end <= minute < start for start, end in hours
        )

    moment = now // 60 * 60
    while quiet(moment) == quiet(now):
        moment += 60
    assert next_change(hours, zone, now) == (quiet(now), moment), (hours, zone, now)


@pytest.mark.parametrize("zone", AWKWARD_ZONES)
def test_quiet_hours_follow_the_wall_clock_through_gaps_and_folds(zone):
    draw = random.Random(zone)
    changes = clock_changes(zone)
    assert changes
    for change in changes:
        for _ in range(100):
            near = (wall_minute(change, zone) + draw.randrange(-150, 150, 15)) % 1440
            other = (near + draw.choice([15, 30, 45, 90, 600, 1000, 1425])) % 1440
            hours = QuietHours(*draw.sample([near, other], 2))
            assert_agrees_with_the_wall_clock(
                (hours,), zone, change + draw.uniform(-1, 0.3) * draw.choice([7200, 86400])
            )


def test_quiet_hours_follow_the_wall_clock_in_every_zone():
    draw = random.Random(1)
    for zone in sorted(available_timezones()):
        starts = [draw.randrange(1440) for _ in range(draw.choice([1, 2]))]
        hours = tuple(QuietHours(start, (start + draw.randrange(1, 700)) % 1440) for start in starts)
        assert_agrees_with_the_wall_clock(hours, zone, at("2027-01-01T00:00Z") + draw.uniform(0, 365 * 86400))


def test_the_hosts_own_zone_changes_nothing():
    now = at("2027-01-02T14:00Z")
    script = (
        "from postbell.schema.clock import *;"
        f" print(next_change((QuietHours(1320, 480),), 'Asia/Tokyo', {now}))"
    )
    answers = {
        subprocess.check_output(
            [sys.executable, "-I", "-c", script], env=os.environ | {"TZ": host}, text=True
        )
        for host in ("UTC", "America/Los_Angeles")
    }
    assert answers == {f"{(True, at('2027-01-02T23:00Z'))}\n"}


@pytest.mark.parametrize(
    ("time", "day", "zone", "now", "expected"),
    [
        (9 * 60, None, "Europe/Paris", "2027-03-26T12:00Z", "2027-03-27T08:00Z"),
        (9 * 60, None, "Europe/Paris", "2027-03-27T08:00Z", "2027-03-28T07:00Z"),
        (5 * 60, "monday", "Asia/Shanghai", "2027-01-01T00:00Z", "2027-01-03T21:00Z"),
        (5 * 60, "monday", "Asia/Shanghai", "2027-01-03T21:00Z", "2027-01-10T21:00Z"),
        (150, None, "Europe/Paris", "2027-03-27T12:00Z", "2027-03-28T01:30Z"),  # 02:30 is skipped
        (150, None, "Europe/Paris", "2027-10-31T00:30Z", "2027-11-01T01:30Z"),  # 02:30 comes twice
    ],
)
def test_a_local_time_is_the_recipients(time, day, zone, now, expected):
    assert datetime.fromtimestamp(next_local_time(time, day, zone, at(now)), UTC) == datetime.fromisoformat(
        expected
    )
