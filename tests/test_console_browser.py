"""The console, the preference page and the demo, in a real browser."""

import json
import os
import re
import signal
import time

from playwright.async_api import expect

from postbell.operations import users
from postbell.operations.campaigns.audience import Audience
from postbell.operations.campaigns.start import Plan, start_campaign

from .harness import eventually, free_port, note, shipped
from .test_browser import HOSTILE


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def visit(page, title):
    await page.get_by_role("navigation", name="Pages").get_by_role("link", name=title).click()


async def signed_in(shop, browser):
    await shop.serve_api()
    await shop.start()
    await users.save_user(shop.runtime.database, "ann", "operator", "correct horse battery", "test")
    page = await browser.new_page(base_url=shop.api_url)
    await page.goto("/console/search")
    await page.get_by_label("Name").fill("ann")
    await page.get_by_label("Password").fill("correct horse battery")
    await press(page, "Sign in")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Search")
    return page


async def test_an_operator_finds_why_she_never_got_it_and_mends_it(shop, browser):
    page = await signed_in(shop, browser)
    shop.template("sale.en", email={"subject": "{{ data.title }}", "html": "{{ data.headline|safe }}"})
    await shop.reloaded()
    await shop.choose("1001", sms_enabled=False)
    await shop.emit(shipped("e1", channels=None), note(HOSTILE, kind="promo.x"))
    await shop.settled(2)

    await page.get_by_role("searchbox").fill("Ada@example.com")
    await page.keyboard.press("Enter")
    order = page.get_by_role("article").filter(has_text="order.shipped")
    for words in (
        "The recipient said no. sms is switched off",
        "attempt 1, sendgrid accepted",
        "Order e1 has shipped",
    ):
        await expect(order).to_contain_text(words)
    await expect(page.get_by_role("article").filter(has_text=HOSTILE)).to_contain_text(
        "data.headline is missing"
    )

    shop.template("sale.en", email={"subject": "{{ data.title }}", "html": "{{ data.title|safe }}"})
    await shop.reloaded()
    await visit(page, "Dead letters")
    await press(page, "Replay… email missing_variable")
    await expect(page.get_by_role("main")).to_contain_text("this would replay 1.")
    assert await shop.simulator.count("sendgrid") == 1
    await press(page, "Replay them now")
    await eventually(lambda: shop.count("delivery_state = 'sent'") == 2)

    # Even markup that a template lets through runs nowhere.
    await page.goto("/console/search?q=1001")
    await page.get_by_role("article").filter(has_text=HOSTILE).get_by_text("html", exact=True).click()
    await expect(page.frame_locator("details[open] iframe").locator("b")).to_have_text("bold")
    inside = await page.frame_locator("details[open] iframe").locator("b").evaluate("() => window.broken")
    assert (inside, await page.evaluate("window.broken"), await page.locator("img").count()) == (
        None,
        None,
        0,
    )


async def test_an_operator_pauses_tries_and_controls_and_each_deed_is_recorded(shop, browser):
    page = await signed_in(shop, browser)
    await visit(page, "Rules")
    await press(page, "Pause order-shipped")
    await visit(page, "Try an event")
    await page.get_by_label("Event, as JSON").fill(json.dumps(shipped("") | {"data": {"order_id": "A-9"}}))
    await press(page, "Explain")
    await expect(page.get_by_role("main")).to_contain_text("It is held by a pause.")
    assert shop.count(view="events") == 0
    await press(page, "Send it for real")
    await expect(page.get_by_role("article")).to_contain_text("It is held by a pause.")  # without a reload
    await visit(page, "Rules")
    await press(page, "Resume order-shipped")
    await shop.simulator.reaches("sendgrid", 1)

    await visit(page, "Templates")
    await expect(page.get_by_role("main")).to_contain_text("2 stops away")  # from its declared examples
    await page.get_by_label("Template").select_option("order_shipped")
    await page.get_by_label("Locale").fill("de-AT")
    await page.get_by_label("Data, as JSON").fill('{"order_id": "A-456"}')
    await press(page, "Preview")
    await expect(page.get_by_role("main")).to_contain_text("Bestellung A-456")

    plan = Plan(name="winter", event="promo.x", data={"title": "t"}, rate=0.001)
    await start_campaign(shop.runtime, plan, Audience(ids=["1001", "1002"]), "test")
    await visit(page, "Campaigns")
    await press(page, "Pause winter")
    await expect(page.get_by_role("row", name="winter")).to_contain_text("paused")
    await press(page, "Cancel winter")
    await press(page, "Yes go ahead")
    await visit(page, "Overview")
    await press(page, "Force open… twilio")
    await press(page, "Yes go ahead")
    await expect(page.get_by_role("row", name="twilio")).to_contain_text("forced open")

    await visit(page, "Actions")
    deeds = [
        "force breaker",
        "cancel campaign",
        "pause campaign",
        "resume",
        "send",
        "explain",
        "pause",
        "sign in",
        "set user",
    ]
    await expect(page.locator("tbody td:nth-child(3)")).to_have_text(deeds)


async def test_a_recipient_changes_their_choices_by_the_link_in_a_message(shop, browser):
    port = free_port()
    shop.configure(public_url=f"http://127.0.0.1:{port}", categories={"tips": {"opt_in": True}})
    shop.template("linked", email={"subject": "s", "text": "{{ preferences_url }}"})
    shop.add_rule("linked", "note", template="linked")
    shop.add_rule("tips", "tip", category="tips")
    api = await shop.serve_api(port=port)
    await shop.start()
    await shop.emit(note("n1"))
    (call,) = await eventually(shop.simulator.accepted)

    page = await browser.new_page(viewport={"width": 360, "height": 700})
    await page.goto(call["text"])
    await press(page, "Save")
    await expect(page.get_by_role("status")).to_have_text("Your choices are saved.")
    assert shop.count(view="consent") == 0  # what was left alone is no consent
    await shop.choose("1001", push_enabled=False)  # elsewhere, while the page is open
    await page.get_by_label("Text messages").uncheck()
    await page.get_by_label("Tips").check()
    await page.get_by_label("From").fill("21:30")
    await page.get_by_label("until").fill("07:00")
    await press(page, "Save")
    await expect(page.get_by_label("Push notifications")).not_to_be_checked()
    stored = await api("GET /api/users/1001/notification-preferences")
    assert (stored["sms_enabled"], stored["categories"], stored["quiet_hours"]) == (
        False,
        {"tips": {"enabled": True}},
        "21:30-07:00",
    )

    assert (
        await page.goto((await api("POST /api/recipients/1002/preferences-link", expect=201))["url"])
    ).status == 200
    stale = (await shop.runtime.address_key()).preferences_token("1001", int(time.time()))
    assert (await page.request.post(f"{shop.api_url}/preferences/{stale}")).status == 410
    assert (await page.request.get(f"{shop.api_url}/preferences/B{stale[1:]}")).status == 401


async def test_the_demos_link_opens_a_live_console_whose_switch_breaks_a_provider(shop, browser):
    demo = shop.spawn("demo", "--for", "4m", PYTHONUNBUFFERED="1", COLUMNS="200")
    try:
        link = await eventually(lambda: re.search(r"http://\S+/console/enter\S+", demo.log.read_text()), 180)
        page = await browser.new_page()
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        await page.goto(link[0])
        await visit(page, "Simulators")
        await expect(page.get_by_role("main")).to_contain_text("Hello Customer")
        await press(page, "Break sendgrid")
        await visit(page, "Overview")
        await expect(page.get_by_role("row", name="sendgrid open")).to_be_visible(timeout=60_000)

        for path in (
            "",
            "/search?q=1001",
            "/dead-letters",
            "/rules",
            "/campaigns",
            "/templates",
            "/try",
            "/simulators",
        ):
            await page.goto(link[0].partition("/enter")[0] + path)
            for scheme, width in (("light", 1280), ("dark", 1280), ("light", 360)):
                await page.emulate_media(color_scheme=scheme)
                await page.set_viewport_size({"width": width, "height": 800})
                assert await page.evaluate("document.documentElement.scrollWidth") == width, path
                if folder := os.environ.get("SCREENSHOTS"):
                    name = path.strip("/").partition("?")[0] or "overview"
                    await page.screenshot(path=f"{folder}/{name}-{scheme}-{width}.png", full_page=True)
        assert complaints == []
    finally:
        demo.send_signal(signal.SIGTERM)
        await eventually(lambda: demo.poll() is not None)
    assert (demo.returncode, "The servers are stopped" in demo.log.read_text()) == (0, True)
