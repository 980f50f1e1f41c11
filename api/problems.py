"""Errors as problem+json (RFC 9457)."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

from aiohttp import web
from pydantic import BaseModel, Field

from ..schema.errors import Location, dotted

MEDIA_TYPE = "application/problem+json"
_MOST_FIELDS = 100


class FieldProblem(BaseModel):
    field: str = Field(description="Such as `[3].type`. Empty for the body as a whole.")
    detail: str


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldProblem] = []


class Problem(Exception):
    def __init__(
        self,
        status: int,
        detail: str,
        errors: Iterable[FieldProblem] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.details = ProblemDetails(
            title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(errors)
        )
        self._headers = headers

    def response(self) -> web.Response:
        body = self.details.model_dump_json().encode()
        return web.Response(
            status=self.details.status, body=body, content_type=MEDIA_TYPE, headers=self._headers
        )


def invalid(faults: Iterable[tuple[Location, str]], status: int = 422) -> Problem:
    errors = [FieldProblem(field=dotted(where), detail=cause) for where, cause in list(faults)[:_MOST_FIELDS]]
    first = errors[0]
    return Problem(status, f"{first.field}: {first.detail}" if first.field else first.detail, errors)
