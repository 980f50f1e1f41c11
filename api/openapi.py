"""The OpenAPI document, made from the endpoints themselves."""

import inspect
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from ..schema.fields import MAX_ID_LENGTH
from .endpoint import ANY_KEY, OPEN, SIGNED, Endpoint, adapter
from .problems import MEDIA_TYPE, ProblemDetails

_TEXT = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}


def openapi(endpoints: Iterable[Endpoint]) -> dict[str, Any]:
    endpoints = list(endpoints)
    shapes = [ProblemDetails, *(shape for one in endpoints for shape in (one.takes, one.returns) if shape)]
    found, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", adapter(shape)) for shape in dict.fromkeys(shapes)],
        ref_template="#/components/schemas/{model}",
    )

    def content(shape: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": found[shape, "validation"]}}}

    paths: dict[str, dict[str, Any]] = {}
    for one in endpoints:
        summary, _, description = (inspect.getdoc(one.handler) or "").partition("\n\n")
        operation: dict[str, Any] = {
            "operationId": one.handler.__name__,
            "summary": summary,
            "description": description,
            "security": []
            if one.scope in (OPEN, SIGNED)
            else [{"key": [] if one.scope == ANY_KEY else [one.scope]}],
            "parameters": [
                *(
                    {"name": name, "in": "path", "required": True, "schema": _TEXT}
                    for name in re.findall(r"{(\w+)}", one.path)
                ),
                *(
                    {"name": name, "in": "header", "description": text, "schema": _TEXT}
                    for name, text in one.headers.items()
                ),
                *({"name": name, "in": "query", "schema": _TEXT} for name in one.query),
            ],
            "responses": {
                str(one.status): {
                    "description": "Done.",
                    **(content(one.returns, one.media_type) if one.returns else {}),
                },
                "default": {"description": "What went wrong.", **content(ProblemDetails, MEDIA_TYPE)},
            },
        }
        if one.takes:
            operation["requestBody"] = {"required": True, **content(one.takes)}
        paths.setdefault(one.path, {})[one.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Postbell", "version": version("postbell")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
