"""A console page is declared once, with the roles that may open it. A visit is one signed-in request."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote

from aiohttp import web

from ...operations.users import Role, User
from ...store import actions
from ...store.runtime import Runtime
from ..pages import page

HOME = "/console"
EVERYONE: tuple[Role, ...] = ("viewer", "operator", "auditor")
OPERATORS: tuple[Role, ...] = ("operator",)
AUDITORS: tuple[Role, ...] = ("auditor",)
_NOTICE = "postbell_notice"


@dataclass
class Visit:
    http: web.Request
    runtime: Runtime
    user: User
    csrf: str
    form: dict[str, str]
    menu: list["Page"]
    has_acted: bool = False

    def given(self, *names: str) -> dict[str, str]:
        """Those of the fields that are not blank."""
        return {name: value for name in names if (value := self.form.get(name, "").strip())}

    def show(self, template: str, /, status: int = 200, **variables: object) -> web.Response:
        notice = unquote(self.http.cookies.get(_NOTICE, ""))
        can_operate = self.user.role == "operator"
        response = page(template, status, visit=self, notice=notice, can_operate=can_operate, **variables)
        if notice:
            response.del_cookie(_NOTICE, path=HOME)
        return response

    def ask(self, question: str, consequence: str) -> web.Response | None:
        """A page that sends the same form again, unless that has happened."""
        if self.form.get("confirmed"):
            return None
        fields = {name: value for name, value in self.form.items() if name != "csrf"}
        return self.show("confirm", question=question, consequence=consequence, fields=fields)

    async def record(self, action: str, /, **detail: object) -> None:
        """Before the deed, so that none goes unrecorded. A refusal adds a row of its own."""
        await actions.record(self.runtime.database, self.user.actor, action, **detail)
        self.has_acted = True

    def done(self, path: str, notice: str) -> web.Response:
        response = web.Response(status=303, headers={"Location": HOME + path})
        response.set_cookie(
            _NOTICE, quote(notice[:300]), path=HOME, max_age=30, httponly=True, samesite="Lax"
        )
        return response


Handler = Callable[[Visit], Awaitable[web.StreamResponse]]
H = TypeVar("H", bound=Handler)


class Page(NamedTuple):
    method: str
    path: str
    handler: Handler
    roles: Collection[Role]
    title: str | None  # in the menu


class Pages(list[Page]):
    def __call__(self, route: str, roles: Collection[Role], title: str | None = None) -> Callable[[H], H]:
        def register(handler: H) -> H:
            method, path = route.split()
            self.append(Page(method, (HOME + path).rstrip("/"), handler, roles, title))
            return handler

        return register
