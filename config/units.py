"""Durations and rates as people write them: 90s, 1h30m, 10/day."""

import re
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
_UNITS = {
    name: seconds
    for names, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": MINUTE,
        "h hr hour hours": HOUR,
        "d day days": DAY,
        "w week weeks": 7 * DAY,
    }.items()
    for name in names.split()
}
_TERM = re.compile(r"(\d+(?:\.\d+)?)([a-z]+)")


def parse_duration(value: object) -> float:
    text = str(value).lower().replace(" ", "")
    if isinstance(value, int | float) or text == "0":
        return float(text)
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        raise ValueError("should be a duration with its unit, such as 500ms, 30s, 5m, 2h or 3d")
    return sum(float(number) * _UNITS[unit] for number, unit in terms)


def format_duration(seconds: float) -> str:
    for unit in ("d", "h", "m"):
        if seconds and seconds % _UNITS[unit] == 0:
            return f"{seconds / _UNITS[unit]:g}{unit}"
    return f"{seconds:g}s"


class Rate(NamedTuple):
    most: int
    window: float

    def __str__(self) -> str:
        return f"{self.most}/{format_duration(self.window)}"


def parse_rate(value: object) -> Rate:
    if isinstance(value, Rate):
        return value
    match = re.fullmatch(r"([1-9][\d_]*)\s*(?:/|per )\s*(\d*)(.+)", str(value).strip())
    if not match or not (window := parse_duration((match[2] or "1") + match[3])):
        raise ValueError("should be a rate of at least 1, such as 10/day or 5/10m")
    return Rate(int(match[1]), window)


def one_or_many(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Wait = Annotated[
    float,
    Field(ge=0, le=3650 * DAY),
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["30s", "2h"]}),
]
Duration = Annotated[Wait, Field(gt=0)]
RateSetting = Annotated[
    Rate,
    PlainValidator(parse_rate),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "examples": ["10/day"]}),
]
Rates = Annotated[
    list[RateSetting], BeforeValidator(one_or_many, json_schema_input_type=list[RateSetting] | RateSetting)
]
