"""The demo's page: what the simulated providers have received, and a switch that breaks each."""

from datetime import UTC, datetime

import aiohttp
from aiohttp import web

from ...schema.errors import InvalidField
from .visit import EVERYONE, OPERATORS, Pages, Visit

_PROVIDERS = ("sendgrid", "twilio", "apns", "fcm")
_SHOWN = 25


def simulator_pages(simulator: aiohttp.ClientSession) -> Pages:
    pages, broken = Pages(), set[str]()

    @pages("GET /simulators", EVERYONE, "Simulators")
    async def received(visit: Visit) -> web.Response:
        async with simulator.get("/_sim/counts") as reply:
            counts = await reply.json()
        since = max(0, sum(one["requests"] for one in counts.values()) - _SHOWN)
        async with simulator.get("/_sim/requests", params={"since": since}) as reply:
            calls = [
                one | {"at": datetime.fromtimestamp(one["at"], UTC)} for one in (await reply.json())[-_SHOWN:]
            ]
        providers = {name: counts[name] for name in _PROVIDERS}
        return visit.show("simulators", providers=providers, broken=broken, calls=calls[::-1])

    @pages("POST /simulators", OPERATORS)
    async def switch(visit: Visit) -> web.Response:
        name, breaks = visit.form.get("provider", ""), visit.form.get("action") == "break"
        if name not in _PROVIDERS:
            raise InvalidField("provider", "is not simulated")
        await visit.record("break simulator" if breaks else "mend simulator", provider=name)
        await simulator.put(f"/_sim/behaviour/{name}", json={"status": 503} if breaks else {})
        (broken.add if breaks else broken.discard)(name)
        then = (
            "answers 503. Watch its breaker open on the overview."
            if breaks
            else "is well. Its backlog will drain."
        )
        return visit.done("/simulators", f"{name} {then}")

    return pages
