"""Turns records in the Confluent wire format into JSON, with schemas from the registry."""

from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from ..schema.event import MAX_EVENT_BYTES, Rejected
from ..schema.states import EventReason
from ..store.outage import Unreachable, reaching
from .avro_values import as_json, parse_schema
from .decode import Record

_HEADER = 5  # a zero byte, which no JSON starts with, and the schema's id
_SERVER = "The schema registry"


def is_framed(record: Record) -> bool:
    return record.value[:1] == b"\0" and _HEADER <= len(record.value) <= MAX_EVENT_BYTES


class SchemaRegistry:
    def __init__(self, url: str | None) -> None:
        self._url = url and URL(url)
        self._schemas: dict[int, Any] = {}  # an id never changes its meaning. None stands for JSON Schema

    async def to_json(self, record: Record) -> Record:
        """Raises Rejected for a bad record, and Unreachable while the registry cannot say."""
        schema_id, body = int.from_bytes(record.value[1:_HEADER]), record.value[_HEADER:]
        if schema_id not in self._schemas:
            self._schemas[schema_id] = await self._load(f"schemas/ids/{schema_id}", {})
        if (schema := self._schemas[schema_id]) is not None:
            try:
                body = as_json(body, schema)
            except Rejected:
                raise
            except Exception as error:  # the reader raises whatever a wrong byte leads it to
                raise _invalid(f"it does not fit schema {schema_id}: {type(error).__name__}") from None
        return msgspec.structs.replace(record, value=body)

    async def _load(self, path: str, named: dict[str, Any]) -> Any:
        entry = await self._get(path)
        kind = entry.get("schemaType", "AVRO")
        if kind == "JSON":
            return None
        if kind != "AVRO":
            raise _invalid(f"{path} is {kind}, and only Avro and JSON are read")
        for reference in entry.get("references") or ():
            if reference["name"] not in named:
                await self._load(
                    f"subjects/{quote(reference['subject'], safe='')}/versions/{reference['version']}", named
                )
        try:
            return parse_schema(msgspec.json.decode(entry["schema"]), named)
        except Exception as error:
            raise _invalid(f"{path} is not a valid Avro schema: {type(error).__name__}") from None

    async def _get(self, path: str) -> dict[str, Any]:
        if not self._url:
            raise _invalid("it looks like Avro, but POSTBELL_SCHEMA_REGISTRY_URL is not set")
        with reaching(_SERVER, aiohttp.ClientError, msgspec.MsgspecError):
            async with aiohttp.request(
                "GET", self._url.joinpath(path, encoded=True), timeout=aiohttp.ClientTimeout(10)
            ) as reply:
                body = await reply.read()
            if reply.status == 200:
                return msgspec.json.decode(body, type=dict[str, Any])
            # Only the registry's own codes mean "no such schema". A wrong URL's 404 must reject nothing.
            if (
                reply.status == 404
                and msgspec.json.decode(body, type=dict[str, Any]).get("error_code") in _UNKNOWN
            ):
                raise _invalid(f"the registry has no {path}")
            raise Unreachable(_SERVER, f"HTTP {reply.status}")


_UNKNOWN = (40401, 40402, 40403)


def _invalid(detail: str) -> Rejected:
    return Rejected(EventReason.INVALID_AVRO, detail)
