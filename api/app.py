"""The HTTP server. An endpoint is closed unless it says that it is open."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from ..operations.campaigns.model import NoSuchCampaign
from ..operations.keys import Key
from ..operations.reception import Reception
from ..schema.errors import InvalidField, PostbellError
from ..schema.event import Rejected
from ..store.outage import Stopped, Unreachable
from ..store.runtime import Runtime
from ..telemetry import metrics
from ..telemetry.logs import locate, log
from . import (
    addresses,
    callbacks,
    campaigns,
    external,
    gateway,
    inbox,
    notifications,
    operate,
    preference_page,
    preferences,
    recipients,
)
from .auth import Guard
from .console.routes import console_routes
from .console.visit import HOME, Page
from .endpoint import ANY_KEY, MAX_BODY_BYTES, OPEN, SIGNED, Endpoint, Endpoints, Request
from .hub import Hub
from .openapi import openapi
from .problems import Problem, invalid

endpoint = Endpoints(
    one
    for part in (
        notifications,
        recipients,
        preferences,
        preference_page,
        addresses,
        operate,
        external,
        callbacks,
        inbox,
        gateway,
        campaigns,
    )
    for one in part.endpoint
)
_INBOX_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, Last-Event-ID",
    "Access-Control-Max-Age": "7200",
    "Cache-Control": "no-store",
}
_NOBODY = Key("", [])
_TOO_LARGE = f"A body is at most {MAX_BODY_BYTES:,} bytes."


@endpoint("GET /health/live", OPEN, str)
async def live(request: Request) -> str:
    """200 unless the process is stuck."""
    return _healthy(request.runtime.health.not_live())


@endpoint("GET /health/ready", OPEN, str)
async def ready(request: Request) -> str:
    """200 while the servers that this process needs answer."""
    return _healthy(request.runtime.health.not_ready())


def _healthy(trouble: str | None) -> str:
    if trouble:
        raise Problem(503, trouble)
    return "ok"


@endpoint("GET /openapi.json", ANY_KEY, dict[str, Any])
async def describe(request: Request) -> dict[str, Any]:
    """This document."""
    return document()


@cache
def document() -> dict[str, Any]:
    return openapi(endpoint)


def create_app(runtime: Runtime, extra_pages: Iterable[Page] = ()) -> web.Application:
    guard = Guard(runtime.database)

    def route(one: Endpoint) -> web.RouteDef:
        async def handle(http: web.Request) -> web.StreamResponse:
            key = _NOBODY if one.scope in (OPEN, SIGNED) else await guard.check(http, one.scope)
            if (http.content_length or 0) > MAX_BODY_BYTES:
                raise Problem(413, _TOO_LARGE)
            result = await one.handler(Request(http, runtime, key))
            if isinstance(result, web.StreamResponse):
                return result
            if result is None:
                return web.Response(status=one.status)
            body = msgspec.json.encode(result, enc_hook=BaseModel.model_dump)
            return web.Response(status=one.status, body=body, content_type="application/json")

        # Any character may be in an id; aiohttp's default pattern would leave out braces.
        return web.route(one.method, one.path.replace("}", ":[^/]+}"), handle, name=one.handler.__name__)

    app = web.Application(middlewares=[_answer_errors], client_max_size=MAX_BODY_BYTES)
    app.add_routes([*map(route, endpoint), *console_routes(runtime, extra_pages)])
    app[gateway.HUB], app[gateway.STREAMS] = Hub(runtime), set()
    app[callbacks.RECEPTION] = Reception(runtime)
    app.on_response_prepare.append(_share_inbox)
    app.on_shutdown.append(_end_streams)
    return app


async def _share_inbox(request: web.Request, response: web.StreamResponse) -> None:
    """Any page may call the inbox: it uses no cookie, so a page gets only what its own token opens."""
    if request.path.startswith(inbox.PREFIX):
        response.headers.update(_INBOX_HEADERS)


async def _end_streams(app: web.Application) -> None:
    for stream in app[gateway.STREAMS]:
        stream.cancel()


@web.middleware
async def _answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method == "OPTIONS" and request.path.startswith(inbox.PREFIX):
        return web.Response(status=204)  # a browser's question, which the headers answer
    try:
        response = await handler(request)
    except Exception as error:
        response = _as_problem(error).response()
        if response.status == 413:
            response.force_close()  # or the caller's next request would wait behind the unread body
    metrics.REQUESTS.labels(getattr(request.match_info.route, "name", None) or "", response.status).inc()
    return response


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case InvalidField():
            return invalid([((error.field,), error.cause)])
        case NoSuchCampaign():
            return Problem(404, str(error))
        case Rejected():
            return invalid([((), str(error))])
        case web.HTTPRequestEntityTooLarge():
            return Problem(413, _TOO_LARGE)
        case web.HTTPException():
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
            return Problem(error.status, error.reason, headers=allowed)
        case PostbellError() | Stopped():
            # The cause names our hosts, so it goes to the log and not to the caller.
            log.warning("request_not_served", cause=str(error))
            server = error.server if isinstance(error, Unreachable) else "A server"
            return Problem(503, f"{server} is not available. Try again.", headers={"Retry-After": "2"})
    log.error("request_failed", error=locate(error))
    return Problem(500, "A fault in Postbell. Its log says where.")


async def run_api(runtime: Runtime, host: str, port: int, extra_pages: Iterable[Page] = ()) -> None:
    app = create_app(runtime, extra_pages)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=10)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise PostbellError(f"The API cannot listen on {host}:{port}: {error.strerror}") from None
        url = f"http://{host}:{runner.addresses[0][1]}"
        log.info("listening", url=url, console=url + HOME)
        await app[gateway.HUB].run()
    finally:
        await runner.cleanup()
