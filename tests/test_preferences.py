"""Preferences and quiet hours."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from postbell.cli.serve import Roles
from postbell.schema.notification import Notification, Origin, Terms
from postbell.schema.preferences import Preference
from postbell.store.standing import Standing

from .harness import eventually, note, shipped

PATH = "/api/users/1001/notification-preferences"


def hours_around_now(start, end):
    return "-".join(f"{datetime.now(UTC) + timedelta(minutes=minutes):%H:%M}" for minutes in (start, end))


@pytest.mark.parametrize(
    ("terms", "choices", "reason"),
    [
        ({}, {}, None),
        ({}, {"email": False}, "opted_out"),
        ({}, {"sms": False, "other/": False}, None),
        ({}, {"email": True, "news/": False}, "opted_out"),
        ({}, {"news/": False, "//post": True}, None),
        ({}, {"news/": False, "news/email": True}, None),
        ({}, {"email": False, "news/email": True}, None),
        ({}, {"email": False, "news/": True}, "opted_out"),  # a yes to a subject turns no channel on
        ({}, {"news/email": True, "": False}, "opted_out"),  # a later no to everything
        ({}, {"": False, "news/email": True}, None),
        ({"mandatory": True}, {"": False, "email": False}, None),
        ({"default": "opt_in"}, {"email": True}, "not_opted_in"),
        ({"default": "opt_in"}, {"news/": True}, None),
        ({"default": "off"}, {}, "not_opted_in"),
        ({"default": "off"}, {"email": True}, None),
        ({"default": "off"}, {"email": True, "news/": True}, None),
    ],
)
def test_the_most_specific_choice_wins_over_the_rules_default(terms, choices, reason):
    """A choice is written CHANNEL, CATEGORY/CHANNEL or //TYPE, in the order in which they were made."""
    preferences = []
    for order, (scope, value) in enumerate(choices.items(), start=1):
        category, channel, kind = (*scope.split("/"), "")[:3] if "/" in scope else ("", scope, "")
        preferences.append(Preference("1", "enabled", value, channel, category, kind, order))
    event = Origin("e", "post", "s", "t", 0, "c")
    notification = Notification("n", event, "r", "1", "email", "p", 1, terms=Terms("news", **terms))
    verdict = Standing(preferences=preferences).judge(notification, 0)
    assert (verdict and verdict.reason) == reason


async def test_two_channels_turned_off_in_two_requests_are_both_off_for_the_next_event(shop):
    shop.configure(channels={"push": {"providers": ["fcm"]}})
    shop.template("both", email={"subject": "s", "text": "t"}, push={"body": "t"})
    shop.add_rule("both", "note", channels=["email", "push"], template="both")
    api = await shop.serve_api()
    await shop.start()
    await api(f"PATCH {PATH}", {"email_enabled": False})
    shown = await api(f"PATCH {PATH}", {"push_enabled": False})
    await api("POST /api/notifications", note("1"), expect=202)
    assert (shown["email_enabled"], shown["sms_enabled"], shown["push_enabled"]) == (False, True, False)
    assert await shop.settled(1) == [
        ("1", channel, "suppressed", "opted_out") for channel in ("email", "push")
    ]
    assert [row["detail"] for row in shop.notifications()] == [
        "email is switched off",
        "push is switched off",
    ]


async def test_every_change_is_kept_with_its_time_and_origin(shop):
    shop.configure(categories={"news": {"opt_in": True}})
    api = await shop.serve_api()
    finer = {
        "quiet_hours": "21:00-07:30",
        "channels": {"chat": {"enabled": False}},
        "categories": {"news": {"enabled": True, "channels": {"email": {"frequency": "weekly"}}}},
        "types": {"order.shipped": {"enabled": False}},
    }
    shown = await api(f"PATCH {PATH}", finer, headers={"Postbell-Origin": "settings page"})
    assert shown == await api(f"GET {PATH}")
    assert finer.items() <= shown.items()
    assert await api(f"PUT {PATH}", shown) == shown
    assert shop.count(view="consent") == shop.count("origin LIKE 'api:key-%:settings page'", "consent") == 5

    assert (await api(f"PATCH {PATH}", {"quiet_hours": None}))["categories"] == finer["categories"]
    replaced = await api(f"PUT {PATH}", {"sms_enabled": False})
    assert (replaced["sms_enabled"], replaced["categories"], replaced["quiet_hours"]) == (False, {}, None)
    history = shop.sql(
        "SELECT value FROM audit.consent WHERE category = 'news' AND setting = 'enabled' ORDER BY changed_at"
    )
    assert history == [{"value": "true"}, {"value": None}]
    for wrong, field in (
        ({"categories": {"nwes": {}}}, "categories.nwes"),
        ({"quiet_hours": "9-5"}, "quiet_hours"),
    ):
        assert (await api(f"PATCH {PATH}", wrong, expect=422))["errors"][0]["field"] == field


async def test_opt_in_categories_need_a_yes_and_mandatory_rules_need_none(shop):
    shop.configure(categories={"news": {"opt_in": True}})
    shop.add_rule("news", "note", category="news")
    shop.add_rule("terms", "terms", mandatory=True)
    await shop.start()
    await shop.choose("1002", categories={"news": {"enabled": True}})
    await shop.choose("1003", enabled=False, frequency="weekly")
    await shop.emit(note("a"), note("b", "1002"), note("c", "1003", "terms"))
    assert [fate[3] for fate in await shop.settled(3)] == ["not_opted_in", None, None]


async def test_quiet_hours_hold_until_they_end_without_using_up_the_lifetime_and_critical_passes(shop):
    shop.add_rule("alarm", "note", priority="critical")
    shop.change_rule("order-shipped", expires_in="10m")
    await shop.start()
    quiet = hours_around_now(-60, 120)
    await shop.choose("finance", quiet_hours=quiet)
    shop.sql("UPDATE postbell.recipients SET email = 'f@example.com' WHERE id = 'finance'")
    await shop.emit(shipped("held", user="finance"), note("alarm", "finance"))
    await shop.waiting("quiet_hours", 1)
    await shop.simulator.reaches("sendgrid", 1)
    (hold,) = shop.sql("SELECT * FROM audit.changes WHERE reason = 'quiet_hours'")
    assert (hold["detail"], f"{hold['due_at'].astimezone(UTC):%H:%M}") == (f"{quiet} in UTC", quiet[-5:])
    assert shop.notifications()[1]["expires_at"] == hold["due_at"] + timedelta(minutes=10)

    await shop.choose("finance", quiet_hours=None)
    shop.fire_timers("send")
    assert [fate[2] for fate in await shop.settled(2)] == ["sent", "sent"]


async def test_marketing_is_quiet_at_night_in_each_recipients_own_zone(shop):
    shop.settings["priorities"]["marketing"].pop("quiet_hours")
    shop.configure()
    await shop.start()
    for user, local_hour in (("1001", 2), ("1002", 14)):
        offset = (local_hour - datetime.now(UTC).hour + 11) % 24 - 11
        shop.sql("UPDATE postbell.recipients SET timezone = %s WHERE id = %s", f"Etc/GMT{-offset:+}", user)
    await shop.emit(note("night", "1001", "promo.x"), note("day", "1002", "promo.x"))
    await eventually(
        lambda: [fate[2:] for fate in shop.fates()] == [("sent", None), ("scheduled", "quiet_hours")]
    )


async def test_a_message_that_is_still_queued_when_quiet_hours_begin_is_held(shop):
    shop.configure(
        priorities={"transactional": {"quiet_hours": hours_around_now(30, 90)}}, default_timezone="UTC"
    )
    await shop.open()
    await shop.add_people(1)
    await shop.start(Roles(router=True))
    await shop.emit(shipped("1", user="u0"))
    await shop.routed(1)
    real_time = time.time
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(time, "time", lambda: real_time() + 45 * 60)
        await shop.start(Roles(worker=True))
        await shop.waiting("quiet_hours", 1)
    assert await shop.simulator.calls() == []


async def test_a_no_on_the_preference_page_is_not_overruled_by_a_finer_yes(shop):
    shop.add_rule("tips", "tip", category="tips")
    api = await shop.serve_api()
    await shop.start()
    yes = {"channels": {"email": {"enabled": True}}}
    for user, switch in (("1001", "channels.email"), ("1002", "categories.tips")):
        await shop.choose(user, categories={"tips": yes}, types={"tip": yes})
        token = (await shop.runtime.address_key()).preferences_token(user, 2**35)
        assert (await api.session.post(f"/preferences/{token}", data={f"was.{switch}": "on"})).status == 200
    await shop.emit(note("a", "1001", "tip"), note("b", "1002", "tip"))
    assert {fate[2:] for fate in await shop.settled(2)} == {("suppressed", "opted_out")}
