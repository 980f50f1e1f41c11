"""The gate in front of every console page: a session, a role, and for a POST proof that our form sent it."""

import hmac
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from aiohttp import web

from ...operations import users
from ...operations.keys import key_hash
from ...schema.errors import PostbellError
from ...store.outage import Unreachable
from ...store.runtime import Runtime
from ..pages import page, read_form
from ..problems import Problem
from . import actions, campaigns, dead_letters, overview, rules, search, try_out
from .visit import EVERYONE, HOME, Page, Pages, Visit

_SESSION = "postbell_session"
PAGES = Pages(
    one for part in (overview, search, dead_letters, rules, campaigns, try_out, actions) for one in part.pages
)


def console_routes(runtime: Runtime, extra: Iterable[Page] = ()) -> list[web.RouteDef]:
    pages = [*PAGES, *extra]

    def route(
        method: str, path: str, handle: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.RouteDef:
        async def as_page(http: web.Request) -> web.StreamResponse:
            try:
                if method == "POST" and http.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
                    raise Problem(403, "The form was sent from another site.")
                return await handle(http)
            except Unreachable as error:
                return page(
                    "notice", 503, title="Not available", text=f"{error.server} is not available. Try again."
                )
            except Problem as problem:
                return page(
                    "notice", problem.details.status, title=problem.details.title, text=problem.details.detail
                )

        return web.route(method, path, as_page)

    return [
        route("POST", f"{HOME}/enter", partial(_enter, runtime)),
        route("GET", f"{HOME}/enter", partial(_enter, runtime)),
        route("GET", f"{HOME}/", partial(_visit, runtime, pages, pages[0])),
        *(route(one.method, one.path, partial(_visit, runtime, pages, one)) for one in pages),
    ]


async def _visit(runtime: Runtime, pages: list[Page], wanted: Page, http: web.Request) -> web.StreamResponse:
    token = http.cookies.get(_SESSION)
    if not (token and (user := await users.user_of(runtime.database, token))):
        return page("login", 401, refusal=None, then=http.path_qs if http.method == "GET" else HOME)
    menu = [one for one in pages if one.title and user.role in one.roles]
    visit = Visit(http, runtime, user, key_hash(f"csrf {token}"), await read_form(http), menu)
    if http.method == "POST" and not hmac.compare_digest(
        visit.form.get("csrf", "").encode(), visit.csrf.encode()
    ):
        return visit.show(
            "refused", 403, text="The form is out of date, or is not ours. Load its page again."
        )
    if user.role not in wanted.roles:
        return visit.show("refused", 403, text=f"This needs the role {' or '.join(wanted.roles)}.")
    try:
        return await wanted.handler(visit)
    except (PostbellError, Problem) as error:
        if visit.has_acted:
            with suppress(Unreachable):
                await visit.record("failed", page=wanted.path)
        if isinstance(error, Unreachable | Problem):
            raise
        return visit.show("refused", 422, text=str(error))


async def _enter(runtime: Runtime, http: web.Request) -> web.StreamResponse:
    form = await read_form(http)
    then = form.get("then", "")
    then = then if then.startswith(f"{HOME}/") and then.isascii() and then.isprintable() else HOME
    if http.method == "POST":
        token = await users.sign_in(runtime.database, form.get("name", "").strip(), form.get("password", ""))
        refusal = "The name or the password is wrong, or there were too many tries in the last 15 minutes."
    else:
        token = await users.follow_link(runtime.database, form.get("token", ""))
        refusal = "That link has been used, or has expired."
    if not token:
        return page("login", 401, refusal=refusal, then=then)
    response = web.Response(status=303, headers={"Location": then})
    # The browser's own word for the scheme, since a proxy in front of us has taken TLS off.
    origin = http.headers.get("Origin") or runtime.project.link("") or ""
    response.set_cookie(
        _SESSION,
        token,
        path=HOME,
        max_age=int(users.SESSION_LIFE),
        httponly=True,
        samesite="Lax",
        secure=origin.startswith("https:"),
    )
    return response


@PAGES("POST /leave", EVERYONE)
async def sign_out(visit: Visit) -> web.Response:
    await users.sign_out(visit.runtime.database, visit.http.cookies[_SESSION])
    response = web.Response(status=303, headers={"Location": HOME})
    response.del_cookie(_SESSION, path=HOME)
    return response
