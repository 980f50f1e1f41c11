"""A short seeded run of `make chaos`, and proof that its judge can fail."""

import pytest

from bench.chaos.faults import FAULTS
from bench.chaos.judge import Count, Entry, judge
from bench.chaos.rig import Rig

MESSAGE = ("ev1", "u1@example.com")


@pytest.mark.parametrize(
    ("calls", "entry", "found"),
    [
        (1, Entry("sent", 0), {}),
        (0, None, {"lost": 1}),
        (1, None, {"lost": 1}),
        (0, Entry("sent", 0), {"lost": 1}),
        (0, Entry("dead", 0), {"lost": 1}),
        (0, Entry("queued", 0), {"stuck": 1}),
        (0, Entry("unknown", 1), {"left_unknown": 1}),
        (2, Entry("sent", 1), {"repeated_with_cause": 1}),
        (3, Entry("sent", 1), {"repeated_with_cause": 1, "repeated_without": 1}),
        (2, Entry("unknown", 1), {"left_unknown": 1, "repeated_without": 1}),
    ],
)
def test_the_judge_takes_the_providers_word_over_the_trails(calls, entry, found):
    accepted, trail = {MESSAGE: calls} if calls else {}, {MESSAGE: entry} if entry else {}
    assert judge({MESSAGE}, accepted, trail) == Count(owed=1, **found)


def test_the_judge_counts_a_message_that_nobody_was_owed():
    assert not judge(set(), {MESSAGE: 1}, {}).keeps_the_promises


async def small_rig(shop, sandbox, *sabotage):
    rig = Rig(shop, sandbox, seed=7, people=3000)
    rig.burst, rig.sabotage = 300, list(sabotage)
    await rig.open()
    return rig


async def test_a_short_seeded_run_keeps_the_promises(shop, sandbox, apache_kafka):
    rig = await small_rig(shop, sandbox)
    for name in ("kill router after committing", "kill worker after calling", "rewind and empty redis"):
        result = await rig.play(FAULTS[name], rate=30)
        assert result.count.owed > rig.burst / 2
        assert (result.count.keeps_the_promises, result.crashed) == (True, []), (name, result)


async def test_without_the_send_ledger_the_judge_finds_repeats_that_have_no_cause(shop, sandbox):
    rig = await small_rig(shop, sandbox, "no-ledger")
    result = await rig.play(FAULTS["kill worker after the ledger"], rate=30)
    assert result.count.repeated_without > 0
    assert not result.holds
