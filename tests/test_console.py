"""The console's gate, over plain HTTP. test_console_browser.py has what people do with it."""

import re

import aiohttp
import pytest

from postbell.api.console.routes import PAGES
from postbell.operations import users

from .harness import shipped

PASSWORD = "correct horse battery"


@pytest.fixture
async def console(shop):
    await shop.serve_api()
    sessions = []

    async def sign_in(role=None):
        session = aiohttp.ClientSession(shop.api_url, cookie_jar=aiohttp.CookieJar(unsafe=True))
        sessions.append(session)
        if not role:
            return session, None
        await users.save_user(shop.runtime.database, role, role, PASSWORD, "test")
        reply = await session.post("/console/enter", data={"name": role.title(), "password": PASSWORD})
        return session, re.search(r'name="csrf" value="(\w+)"', await reply.text())[1]

    yield sign_in
    for session in sessions:
        await session.close()


async def test_each_role_opens_its_own_pages_and_only_operators_change_anything(shop, console):
    allowed = {}
    for role in ("viewer", "auditor", "operator"):
        session, csrf = await console(role)
        statuses = {
            f"{one.method} {one.path}": (
                await session.request(one.method, one.path, data={"csrf": csrf})
            ).status
            for one in PAGES
            if one.path != "/console/leave"
        }
        assert max(statuses.values()) < 500
        allowed[role] = {page.replace("/console", "") for page, status in statuses.items() if status != 403}
    reading = {
        "GET ",
        "GET /search",
        "GET /dead-letters",
        "GET /rules",
        "GET /campaigns",
        "GET /templates",
        "POST /templates",
    }
    assert allowed["viewer"] == reading
    assert allowed["auditor"] == reading | {"GET /actions", "POST /subject"}
    assert len(allowed["operator"]) == len(PAGES) - 2


async def test_a_form_from_elsewhere_changes_nothing(shop, console):
    session, csrf = await console("operator")
    _, other_csrf = await console("viewer")
    for token, headers in ((None, {}), (other_csrf, {}), ("é", {}), (csrf, {"Sec-Fetch-Site": "same-site"})):
        form = {"rule": "sale"} | ({"csrf": token} if token else {})
        assert (await session.post("/console/pause", data=form, headers=headers)).status == 403
    assert shop.count(view="stops") == 0

    await session.post("/console/pause", data={"rule": "sale", "csrf": csrf})
    assert (await session.post("/console/pause", data={"rule": "sail", "csrf": csrf})).status == 422
    actions = shop.sql(
        "SELECT action, detail FROM audit.actions WHERE actor = 'console:operator' ORDER BY action_id"
    )
    assert [tuple(row.values()) for row in actions[1:]] == [
        ("pause", {"rule": "sale"}),
        ("pause", {"rule": "sail"}),
        ("failed", {"page": "/console/pause"}),
    ]


async def test_only_operators_see_messages_and_nobody_sees_an_address(shop, console):
    await shop.start()
    await shop.emit(shipped("e1"))
    await shop.settled(1)
    seen = {}
    for role in ("viewer", "auditor", "operator"):
        session, _ = await console(role)
        text = await (await session.get("/console/search?q=e1")).text()
        seen[role] = ("is on its way" in text, "a***@example.com" in text, "ada@example.com" in text)
    assert seen == {
        "viewer": (False, True, False),
        "auditor": (False, True, False),
        "operator": (True, True, False),
    }
    assert shop.count("action = 'read messages'", "actions") == 1


async def test_guessing_is_cut_off_and_a_link_still_lets_the_user_in_once(shop, console):
    password = (await shop.cli("users", "set", "ann", "--role", "viewer")).strip()
    assert password not in str(shop.sql("SELECT * FROM postbell.users"))
    session, _ = await console()

    async def enter(password, **fields):
        return await session.post(
            "/console/enter", data={"name": "ann", "password": password, **fields}, allow_redirects=False
        )

    entered = await enter(password, then="//elsewhere.example/console/")
    assert (entered.status, entered.headers["Location"]) == (303, "/console")
    assert {"HttpOnly", "SameSite=Lax"} <= set(entered.headers["Set-Cookie"].split("; "))
    assert {(await enter(f"wrong {n}")).status for n in range(10)} == {401}
    assert (await enter(password)).status == 401

    link = re.search(r"/console/enter\S+", await shop.cli("users", "link", "ann"))[0]
    assert [(await session.get(link)).status for _ in range(2)] == [200, 401]
    await shop.cli("users", "remove", "ann")
    assert (await session.get("/console")).status == 401


async def test_a_session_ends_with_signing_out_or_with_time(shop, console):
    session, csrf = await console("viewer")
    cookie = {"postbell_session": next(iter(session.cookie_jar)).value}
    await session.post("/console/leave", data={"csrf": csrf})
    assert (await session.get("/console", cookies=cookie)).status == 401

    session, _ = await console("viewer")
    shop.sql("UPDATE postbell.sessions SET expires_at = now()")
    assert (await session.get("/console")).status == 401


async def test_odd_input_gets_a_page_and_no_fault(console):
    session, csrf = await console("operator")
    fields = (
        "q",
        "name",
        "data",
        "locale",
        "event",
        "before",
        "stop",
        "rule",
        "period",
        "reason",
        "since",
        "provider",
        "state",
    )
    for value in ("\0", "' OR 1=1 --", "9" * 30, "[" * 2000, "+1", "é@é.é"):
        form = dict.fromkeys(fields, value) | {"csrf": csrf}
        for one in PAGES[:-1]:
            given = (
                {"data": form}
                if one.method == "POST"
                else {"params": dict.fromkeys(("q", "name", "before"), value[:500])}
            )
            assert (await session.request(one.method, one.path, **given)).status < 500, (one.path, value)
