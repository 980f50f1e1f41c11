"""A seeded mix of events, and the messages that each of them is owed."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from postbell.store.runtime import Runtime
from tests.harness import Shop

from ..people import add_people, address_of

# By event type: its share of the events, and its rule.
KINDS = {
    "code": (15, {"channels": ["sms"], "priority": "critical", "secret": ["code"]}),
    "order": (35, {"channels": ["email", "sms"]}),
    "offer": (20, {"channels": ["email"], "priority": "marketing"}),
    "courier": (15, {"channels": ["push"]}),
    "reminder": (10, {"channels": ["email"], "delay": "1s"}),
    "comment": (4.7, {"channels": ["email"], "digest": {"window": "2s"}}),
    "invite": (0.3, {"channels": ["email"], "to": "data.guests"}),
}
_GUESTS = 25  # enough to be fanned out by the scheduler
_SENT_TWICE = 0.1
_OPTED_OUT_EVERY = 50  # these recipients have switched email off

Message = tuple[str, str]  # the event's id, and the address


def add_rules(shop: Shop) -> None:
    stamp = "{{ event.id }}"
    shop.template("stamp", email={"subject": "s", "text": stamp}, sms={"text": stamp}, push={"body": stamp})
    for kind, (_, keys) in KINDS.items():
        shop.add_rule(kind, kind, template="stamp", **keys)


class Load:
    def __init__(self, shop: Shop, people: int, seed: int) -> None:
        self.shop = shop
        self.people = people
        self.owed: set[Message] = set()
        self.events: list[dict] = []
        self.mirror: Runtime | None = None  # another region, whose Kafka gets the events too
        self._random = random.Random(seed)
        self._turn = 0

    async def open(self) -> None:
        await add_people(self.shop, self.people)
        for person in range(0, self.people, _OPTED_OUT_EVERY):
            await self.shop.choose(f"u{person}", email_enabled=False)

    async def emit(self, count: int) -> None:
        kinds = self._random.choices(list(KINDS), [share for share, _ in KINDS.values()], k=count)
        events = [self._event(kind) for kind in kinds]
        await self.send(events + [one for one in events if self._random.random() < _SENT_TWICE])

    async def send(self, events: list[dict]) -> None:
        urgent_topic = self.shop.runtime.project.intake_topic("critical")
        for runtime in filter(None, (self.shop.runtime, self.mirror)):
            emit = partial(self.shop.emit, through=runtime)
            await emit(*(one for one in events if one["type"] == "code"), topic=urgent_topic)
            await emit(*(one for one in events if one["type"] != "code"))

    @asynccontextmanager
    async def steady(self, rate: int) -> AsyncIterator[None]:
        """Events a second. What is held up while Kafka is away follows when it is back."""
        ended = False

        async def run() -> None:
            started, ticks = time.monotonic(), 0
            while not ended:
                due = int((time.monotonic() - started) * 10) + 1
                await self.emit((due - ticks) * rate // 10)
                ticks = due
                await asyncio.sleep(started + ticks / 10 - time.monotonic())

        task = asyncio.create_task(run())
        try:
            yield
        finally:
            ended = True
            await task

    def _event(self, kind: str) -> dict:
        event_id = f"ev{len(self.events)}"
        people = [self._next_person() for _ in range(_GUESTS if kind == "invite" else 1)]
        self.owed |= {
            (event_id, address_of(person, channel))
            for person in people
            for channel in KINDS[kind][1]["channels"]
            if channel != "email" or person % _OPTED_OUT_EVERY
        }
        data = {"code": "493817", "guests": [f"u{person}" for person in people]}
        self.events.append({"id": event_id, "type": kind, "user_id": f"u{people[0]}", "data": data})
        return self.events[-1]

    def _next_person(self) -> int:
        """In turn, which keeps everyone within the default limits."""
        self._turn += 1
        return self._turn % self.people
