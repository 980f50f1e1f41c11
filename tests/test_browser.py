"""<postbell-inbox> in a real browser, on a page of another origin."""

import os

import pytest
from aiohttp import web
from playwright.async_api import expect

from .harness import eventually, free_port, note

PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width"><body style="font-family: sans-serif">
<script type="module" src="/inbox.js"></script>
<postbell-inbox url="{url}" token-url="/token"></postbell-inbox>"""
HOSTILE = '<img src=x onerror="window.broken = true"> & <b>bold</b>'


@pytest.fixture
async def page(shop, browser):
    shop.template(
        "note",
        in_app={"title": "{{ data.title }}", "body": "Some more words.", "url": "{{ data.url|default('') }}"},
    )
    shop.add_rule("note", "note", channels=["in_app"], template="note")
    shop.configure(gateway={"token_life": "2s"})  # so that it has to renew it, and reconnect
    api = await shop.serve_api()
    await shop.start()
    script = await shop.cli("inbox-component")

    async def site(request):
        if request.path == "/token":
            return web.json_response(await api("POST /api/recipients/1001/inbox-token", expect=201))
        if request.path == "/inbox.js":
            return web.Response(text=script, content_type="text/javascript")
        return web.Response(text=PAGE.format(url=shop.api_url), content_type="text/html")

    runner, port = web.ServerRunner(web.Server(site)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    page = await browser.new_page(base_url=f"http://127.0.0.1:{port}")
    yield page
    await page.close()
    await runner.cleanup()


async def test_the_component_shows_messages_live_as_text_and_works_by_keyboard(shop, page):
    errors = []
    page.on("pageerror", errors.append)
    await page.goto("/")
    inbox = page.get_by_role("region", name="Notifications")
    await expect(inbox).to_contain_text("Nothing here yet.")
    await shop.emit(note("first", url="/orders/1"))
    await expect(inbox.get_by_role("link", name="first")).to_have_attribute("href", f"{page.url}orders/1")
    await eventually(lambda: shop.count("delivery_state = 'delivered'"))

    async with page.expect_websocket():  # the token has expired
        pass
    await shop.emit(note("second", title=HOSTILE, url="javascript:window.broken = true"))
    await expect(inbox.get_by_role("heading", level=3)).to_have_text([HOSTILE, "first"])
    await expect(inbox.get_by_role("status")).to_have_text("2 unread")
    assert (await inbox.locator("img, b").count(), await inbox.get_by_role("link").count()) == (0, 1)
    if folder := os.environ.get("SCREENSHOTS"):
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size({"width": 360, "height": 360})
            await page.screenshot(path=f"{folder}/inbox-{scheme}.png")

    await inbox.get_by_role("button", name="Archive: first").press("Enter")
    await expect(inbox.get_by_role("listitem")).to_have_count(1)
    await page.keyboard.press("Tab")
    await expect(inbox.get_by_role("button", name="Mark all read")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(inbox.get_by_role("status")).to_have_text("0 unread")

    await shop.emit(*(note(f"more {n}") for n in range(25)))
    await shop.settled(27)
    await page.reload()
    await inbox.get_by_role("button", name="Show older").click()
    await expect(inbox.get_by_role("listitem")).to_have_count(26)
    assert (await page.evaluate("window.broken"), errors) == (None, [])
