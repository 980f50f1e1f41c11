"""Where each source starts. Pointing Postbell at a topic with a history mails nobody."""

import math

from msgspec import Struct

from ..config.settings import ProfileSource, Source
from .database import Sql, queries
from .runtime import Runtime

_SQL = queries("sources")


class Start(Struct, frozen=True):
    at: float
    end_offsets: dict[int, int] | None = None  # at registration; None when the start is just a time

    def first_offset(self, partition: int) -> float:
        return math.inf if self.end_offsets is None else self.end_offsets.get(partition, 0)

    def is_history(self, partition: int, offset: int, timestamp: float) -> bool:
        """Both must say so: a new record may carry an old time, and a recreated topic reuses offsets."""
        return timestamp < self.at and offset < self.first_offset(partition)


async def register(runtime: Runtime, source: Source | ProfileSource) -> Start:
    if source.start:
        return Start(source.start.timestamp())
    while not (
        start := (await runtime.database.decode(dict[str, Start], _SQL["registered"])).get(source.topic)
    ):
        end_offsets = await runtime.kafka.end_offsets(source.topic)
        await runtime.database.rows(_SQL["register"], topic=source.topic, end_offsets=end_offsets)
    return start


async def mark_read(sql: Sql, topic: str, times: dict[int, float]) -> None:
    """By partition, the time of the last record that is in the trail. Another region starts there."""
    await sql.rows(_SQL["mark_read"], topic=topic, times=times)


async def read_marks(sql: Sql, topic: str) -> dict[int, float]:
    return dict(await sql.rows(_SQL["read_marks"], topic=topic))
