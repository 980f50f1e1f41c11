"""Limits: several windows, keys, caps and gaps, also under concurrency."""

import asyncio
import random
import time

import pytest

from postbell.store.windows import Slot, Window, take_slots

from .harness import note


@pytest.mark.parametrize("seed", range(3))
async def test_no_window_is_ever_overfilled_or_left_with_room_by_concurrent_takers(shop, seed):
    draw = random.Random(seed)
    windows = [Window(f"w{n}", draw.randint(1, 30), 3600, draw.random() < 0.5) for n in range(12)]
    slots = [Slot(f"s{n}", draw.sample(windows, draw.randint(1, 3)), time.time() + 9999) for n in range(400)]
    tries = draw.sample(slots * 2, 2 * len(slots))  # each is asked for twice, as after a crash
    batches = [tries[start : start + 10] for start in range(0, len(tries), 10)]
    clients = [shop.new_runtime().redis for _ in range(4)]
    answers = await asyncio.gather(*(take_slots(draw.choice(clients), batch) for batch in batches))

    fates = {}
    for slot, full in zip(tries, (full for answer in answers for full in answer), strict=True):
        assert fates.setdefault(slot.name, full is None) == (full is None)
    taken = {one.key: sum(fates[slot.name] for slot in slots if one in slot.windows) for one in windows}
    assert all(taken[window.key] <= window.most for window in windows)
    refused = [slot for slot in slots if not fates[slot.name]]
    assert refused
    assert all(any(taken[window.key] == window.most for window in slot.windows) for slot in refused)


async def test_windows_slide_for_concurrent_takers(shop):
    windows = [Window("short", 3, 0.2), Window("long", 8, 1.0)]
    redis, granted = shop.new_runtime().redis, []
    deadline = time.time() + 2.2

    async def take(taker):
        for number in range(10**6):
            if (before := time.time()) > deadline:
                return
            if await take_slots(redis, [Slot(f"{taker}-{number}", windows, 0)]) == [None]:
                granted.append((before, time.time()))

    await asyncio.gather(*map(take, range(6)))
    assert len(granted) > 8
    for window in windows:
        for start, _ in granted:
            assert (
                sum(start <= before and after < start + window.span for before, after in granted)
                <= window.most
            )


async def test_those_who_wait_are_told_their_own_turn(shop):
    window, now = Window("w", 2, 100, True), time.time()
    answers = await take_slots(
        shop.new_runtime().redis, [Slot(str(n), [window], now + 9999) for n in range(7)]
    )
    assert [full and round((full.fits_at - now) / 100) for full in answers] == [None, None, 1, 1, 2, 2, 3]


async def test_a_rule_can_limit_by_a_key_across_recipients(shop):
    shop.add_rule(
        "code", "note", priority="critical", limits=[{"rate": ["2/minute", "5/day"], "key": "data.ip"}]
    )
    await shop.start()
    await shop.add_people(6)
    await shop.emit(
        *(note(str(n), f"u{n}", ip="192.0.2.1") for n in range(4)),
        note("8", "u4", ip="192.0.2.2"),
        note("9", "u5"),
    )
    fates = [fate[2] for fate in await shop.settled(6)]
    assert (sorted(fates[:4]), fates[4:]) == (["sent", "sent", "suppressed", "suppressed"], ["sent", "sent"])
    assert shop.count("detail = 'over the rule''s limit of 2/1m'") == 2


async def test_a_cap_and_its_gap_count_across_rules_but_spare_urgent_and_mandatory_ones(shop):
    shop.configure(channels={"email": {"cap": {"rate": "2/day", "gap": "1s"}}})
    for name, keys in {
        "a": {},
        "b": {},
        "alarm": {"priority": "critical"},
        "terms": {"mandatory": True},
    }.items():
        shop.add_rule(name, name, **keys)
    await shop.start()
    await shop.emit(note("a", kind="a"), note("b", kind="b"))
    await shop.settled(2)
    first, second = shop.notifications()
    assert (second["sent_at"] - first["created_at"]).total_seconds() >= 1
    await shop.emit(note("c", kind="promo.x"), note("d", kind="alarm"), note("e", kind="terms"))
    assert [fate[2] for fate in await shop.settled(5)] == ["sent", "sent", "suppressed", "sent", "sent"]
    assert shop.notifications()[2]["detail"] == "over the cap of 2/1d"
