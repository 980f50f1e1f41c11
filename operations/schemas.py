"""JSON Schemas of the contracts, made from the types that enforce them."""

from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from ..config.settings import Settings
from ..delivery.providers import provider_kinds
from ..schema.event import Event
from ..schema.notification import Envelope

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_WITH_VARIABLE = {"type": "string", "pattern": r"\$\{\w+"}  # whatever the key's own type is


def event_schema() -> dict[str, Any]:
    return _DIALECT | Event.model_json_schema()


def envelope_schema() -> dict[str, Any]:
    return _DIALECT | msgspec.json.schema(Envelope)


def config_schema() -> dict[str, Any]:
    models: list[type[BaseModel]] = [Settings, *provider_kinds().values()]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = schema["$defs"]
    for model in provider_kinds().values():
        keys = definitions[model.__name__]["properties"]
        for name, key in keys.items():
            notes = {note: key.pop(note) for note in ("title", "description", "default") if note in key}
            keys[name] = notes | {"anyOf": [key, _WITH_VARIABLE]}
    settings = definitions.pop("Settings")
    settings["properties"]["providers"] = {
        "type": "object",
        "additionalProperties": {
            "oneOf": [
                references[model, "validation"] | {"properties": {"kind": {"const": kind}}}
                for kind, model in provider_kinds().items()
            ]
        },
    }
    return _DIALECT | settings | {"$defs": definitions}  # type: ignore[no-any-return]
