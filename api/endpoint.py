"""An endpoint is declared once, and its route, its guard and its OpenAPI entry all follow from that."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from ..operations.keys import Key
from ..schema.errors import problems
from ..schema.event import Rejected, parse_json
from ..schema.fields import Id
from ..store.runtime import Runtime
from .problems import Problem, invalid

T = TypeVar("T")
MAX_BODY_BYTES = 10 * 1024 * 1024
MAX_BATCH = 1000
OPEN = "open"  # in place of a scope: it needs no key
SIGNED = "signed"  # likewise: its handler checks a signature
ANY_KEY = "any"


@cache
def adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def validated(shape: Any, value: object, *at: str | int) -> Any:
    try:
        return adapter(shape).validate_python(value)
    except ValidationError as error:
        raise invalid(((*at, *where), cause) for where, cause in problems(error)) from None


@dataclass
class Request:
    http: web.Request
    runtime: Runtime
    key: Key

    @property
    def actor(self) -> str:
        return f"api:{self.key.name}"

    def path(self, name: str) -> str:
        value: str = validated(Id, self.http.match_info[name], name)
        return value

    async def read(self) -> bytes:
        try:
            return await self.http.read()
        except (web.RequestPayloadError, ConnectionError):
            raise Problem(400, "The body is cut short or wrongly encoded.") from None

    async def body(self, shape: type[T]) -> T:
        value: T = validated(shape, parsed(await self.read()))
        return value

    async def batch(self) -> tuple[list[bytes], bool]:
        """The items of a JSON list, or the one object, unparsed; and whether it was a list."""
        body = (await self.read()).removeprefix(b"\xef\xbb\xbf")
        if not body.lstrip().startswith(b"["):
            return [body], False
        try:
            items = msgspec.json.decode(body, type=list[msgspec.Raw])
        except (msgspec.MsgspecError, RecursionError) as error:
            raise invalid([((), f"not JSON: {error}")], 400) from None
        if not 1 <= len(items) <= MAX_BATCH:
            raise invalid(
                [((), f"a list holds 1 to {MAX_BATCH:,} items, not {len(items):,}")], 413 if items else 422
            )
        return [bytes(item) for item in items], True


def parsed(body: bytes, *at: int) -> Any:
    try:
        return parse_json(body)
    except Rejected as rejection:
        raise refusal([(at, rejection)]) from None


def refusal(rejections: Sequence[tuple[tuple[int, ...], Rejected]]) -> Problem:
    status = {"invalid_json": 400, "too_large": 413}.get(rejections[0][1].reason, 422)
    faults = [
        ((*at, *where), cause) for at, one in rejections for where, cause in one.fields or [((), str(one))]
    ]
    return invalid(faults, status)


Handler = Callable[[Request], Awaitable[object]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Handler  # its docstring is the description
    scope: str
    returns: Any
    takes: Any = None
    status: int = 200
    media_type: str = "application/json"
    query: tuple[str, ...] = ()  # the optional query parameters
    headers: Mapping[str, str] = field(default_factory=dict)  # the optional request headers, described


class Endpoints(list[Endpoint]):
    def __call__(self, route: str, scope: str, returns: Any, **details: Any) -> Callable[[H], H]:
        def register(handler: H) -> H:
            method, path = route.split()
            self.append(Endpoint(method, path, handler, scope, returns, **details))
            return handler

        return register
