"""Postbell's own way in: a Kafka topic for each tier, keyed by user."""

from collections.abc import Iterator
from pathlib import Path

from ..config.project import Project
from ..config.settings import Source
from ..router.decode import Record, decode
from ..schema.errors import PostbellError
from ..schema.event import Event, Rejected
from ..schema.states import EventReason
from ..store.kafka import Outgoing
from ..store.runtime import Runtime
from .files import BadRows, read_bodies

_BATCH = 5000
OWN_SHAPE = Source(topic="intake")


def read_event(body: bytes, source: Source = OWN_SHAPE) -> Event:
    """The event as the router will read it. Raises Rejected."""
    return decode(Record(source.topic, 0, 0, 0, body), source)


def to_intake(
    project: Project, event: Event, body: bytes, headers: tuple[tuple[str, bytes], ...] = ()
) -> Outgoing:
    """It goes to the topic of the most urgent tier that its rules could give it."""
    tiers = [rule.priority_for(event) for rule in project.rules_for(event.type)]
    tier = min(tiers, key=project.urgency, default="transactional")
    return Outgoing(
        project.intake_topic(tier), event.user_id.encode() if event.user_id else None, body, headers
    )


async def send_file(runtime: Runtime, path: Path, topic: str | None = None) -> int:
    """Send every event of a file, or none if one is bad. With a topic, any JSON goes as it is."""
    bad = BadRows(path)
    records = list(_records(runtime.project, path, topic, bad))
    if bad.count:
        raise PostbellError(f"{bad}\nNothing was sent.")
    await runtime.patiently(runtime.kafka.connect_producer)
    for start in range(0, len(records), _BATCH):
        try:
            # Not repeated on failure: an event without an id would be sent twice.
            await runtime.kafka.produce(records[start : start + _BATCH])
        except PostbellError as error:
            raise PostbellError(
                f"{error}\nThe first {start:,} events were sent; the next may have been."
            ) from None
    return len(records)


def _records(project: Project, path: Path, topic: str | None, bad: BadRows) -> Iterator[Outgoing]:
    for place, body in read_bodies(path):
        try:
            event = read_event(body, project.sources.get(topic or "", OWN_SHAPE))
        except Rejected as error:
            if topic and error.reason in (EventReason.INVALID_EVENT, EventReason.MAPPING_ERROR):
                yield Outgoing(topic, None, body)
            else:
                bad.add(place, str(error))
        else:
            record = to_intake(project, event, body)
            yield record._replace(topic=topic) if topic else record
