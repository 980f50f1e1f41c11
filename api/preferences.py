"""Recipients' preferences and subscriptions."""

import time

from pydantic import BaseModel, ConfigDict, Field

from ..operations.preferences import Preferences, change_preferences, read_preferences
from ..schema.fields import Id, Text
from ..store import topics
from .endpoint import MAX_BATCH, Endpoints, Request, validated

endpoint = Endpoints()
_PATH = "/api/users/{id}/notification-preferences"
_ORIGIN = {"Postbell-Origin": "Where the recipient made the change. It is kept with the key's name."}


@endpoint(f"GET {_PATH}", "recipients", Preferences)
async def show_preferences(request: Request) -> object:
    """A recipient's preferences. Someone who has chosen nothing has the defaults."""
    return await read_preferences(request.runtime, request.path("id"))


@endpoint(f"PUT {_PATH}", "recipients", Preferences, takes=Preferences, headers=_ORIGIN)
async def replace_preferences(request: Request) -> object:
    """Replace the preferences. What is not given goes back to its default."""
    return await _change(request, replace=True)


@endpoint(f"PATCH {_PATH}", "recipients", Preferences, takes=Preferences, headers=_ORIGIN)
async def patch_preferences(request: Request) -> object:
    """Change the preferences that are given. null takes a choice back."""
    return await _change(request, replace=False)


async def _change(request: Request, *, replace: bool) -> object:
    place = validated(Text | None, request.http.headers.get("Postbell-Origin"), "Postbell-Origin")
    origin = f"{request.actor}:{place}" if place else request.actor
    wanted = await request.body(Preferences)
    return await change_preferences(request.runtime, request.path("id"), wanted, origin, replace=replace)


class SubscriberChanges(BaseModel):
    model_config = ConfigDict(extra="forbid")

    add: list[Id] = Field([], max_length=10 * MAX_BATCH)
    remove: list[Id] = Field([], max_length=10 * MAX_BATCH)


class Subscribers(BaseModel):
    subscribers: list[str] = Field(description="Up to 1,000. Ask for more with ?after= and the last id.")


@endpoint("GET /api/topics/{topic}/subscribers", "recipients", Subscribers, query=("after",))
async def list_subscribers(request: Request) -> Subscribers:
    """A topic's subscribers, in order of id."""
    after = validated(Id | None, request.http.query.get("after") or None, "after")
    page = (request.path("topic"), after or "", time.time() + 3600)
    return Subscribers(subscribers=(await topics.subscribers(request.runtime.database, [page], MAX_BATCH))[0])


@endpoint("PATCH /api/topics/{topic}/subscribers", "recipients", SubscriberChanges, takes=SubscriberChanges)
async def change_subscribers(request: Request) -> SubscriberChanges:
    """Add subscribers, then remove others. A topic exists as soon as it has one."""
    topic, changes = request.path("topic"), await request.body(SubscriberChanges)
    async with request.runtime.database.transaction() as transaction:
        await topics.subscribe(transaction, topic, changes.add)
        await topics.unsubscribe(transaction, topic, changes.remove)
    return changes
