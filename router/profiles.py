"""Keeps recipients current from a Kafka topic of profiles."""

from pydantic import ValidationError

from ..config.columns import read_recipient, switches_of
from ..config.jinja import EvaluationError
from ..config.settings import ProfileSource
from ..schema.errors import summary
from ..schema.event import Rejected, parse_json
from ..schema.recipient import Recipient
from ..schema.states import EventReason
from ..store.recipients import save_profiles
from ..store.runtime import Runtime
from .arrival import Arrival
from .decode import Record, record_variables, storable
from .router import Router


async def apply_profiles(
    runtime: Runtime, router: Router, records: list[Record], source: ProfileSource
) -> None:
    """Safe to repeat. A bad record goes into the trail as rejected, like a bad event."""
    switches = switches_of(runtime.project)
    profiles, rejected = [], []
    for record in records:
        try:
            profiles.append(_read(await router.unframed(record), source, switches))
        except Rejected as rejection:
            rejected.append(Arrival.rejected(record, rejection))
    async with runtime.database.transaction() as transaction:
        await save_profiles(transaction, profiles, f"kafka:{source.topic}")
    if rejected:
        await router.route_arrivals(rejected)


def _read(
    record: Record, source: ProfileSource, switches: dict[str, str]
) -> tuple[Recipient, dict[str, bool]]:
    try:
        variables = record_variables(record, parse_json(record.value) if record.value else None)
        if not record.value:  # a tombstone
            return Recipient(id=variables["key"], active=False), {}
        fields = storable(source.data, variables) if source.data else variables["value"]
        if not isinstance(fields, dict):
            raise ValueError("should be a JSON object")
        mapped = {"id": storable(source.id, variables)} if source.id else {}
        # Other fields are dropped: a users table's change stream may hold anything, password hashes too.
        given = {"id": variables["key"], "active": True} | fields | mapped
        return read_recipient(given, switches, keep_other_columns=False)
    except EvaluationError as error:
        raise Rejected(EventReason.MAPPING_ERROR, str(error)) from None
    except ValueError as error:
        cause = summary(error) if isinstance(error, ValidationError) else str(error)
        raise Rejected(EventReason.INVALID_PROFILE, cause) from None
