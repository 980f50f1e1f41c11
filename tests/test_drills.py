"""The drills, small. How fast they go is for `make drill` to say."""

import pytest

from bench.drill import Drill
from bench.drills import DRILLS


@pytest.mark.parametrize("name", DRILLS)
async def test_drill_shows_what_it_must(shop, name):
    findings = [finding for finding in await DRILLS[name](Drill(shop, full=False)) if not finding.timed]
    assert findings
    assert [finding.text for finding in findings if not finding.holds] == []
