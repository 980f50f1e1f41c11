"""Push tokens. One is live, disabled (which can be undone) or retired."""

from collections import Counter
from typing import Any, Literal

from msgspec import Struct

from ..schema.device import Device
from ..telemetry import metrics
from .database import Sql, queries

_SQL = queries("devices")


class Ending(Struct):
    id: str
    recipient_id: str
    state: Literal["disabled", "retired"]
    reason: str | None
    as_of: float | None = None


async def register(sql: Sql, devices: list[Device], *, live: bool) -> None:
    """`live` says that the devices have just spoken for themselves, as opposed to a file."""
    if devices:
        await sql.rows(_SQL["register"], devices=devices, live=live)


async def end(sql: Sql, endings: list[Ending]) -> int:
    return (
        _counted(await sql.rows(_SQL["end"], endings=sorted(endings, key=lambda one: one.id)))
        if endings
        else 0
    )


async def age_out(sql: Sql, before: float, limit: int) -> int:
    return _counted(await sql.rows(_SQL["age_out"], before=before, limit=limit))


def _counted(ended: list[tuple[Any, ...]]) -> int:
    for labels, number in Counter(ended).items():
        metrics.TOKENS_ENDED.labels(*labels).inc(number)
    return len(ended)


async def enable(sql: Sql, provider: str) -> int:
    enabled: int = await sql.value(_SQL["enable"], provider=provider)
    return enabled


async def of_recipient(sql: Sql, recipient_id: str) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["of_recipient"], id=recipient_id)


async def counts(sql: Sql, since: float) -> list[dict[str, Any]]:
    return await sql.dicts(_SQL["counts"], since=since)
