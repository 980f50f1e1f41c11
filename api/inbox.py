"""The in-app inbox over plain HTTP. A short-lived token opens one recipient's feed and nothing else."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any, Self
from uuid import UUID

import msgspec
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..store import feeds
from ..store.feeds import LAST_SEQ, Mark, Range
from ..store.keyring import Unsealable
from .endpoint import SIGNED, Endpoints, Request, validated
from .problems import Problem

endpoint = Endpoints()
PREFIX = "/inbox/"
Seq = Annotated[int, Field(ge=0, le=LAST_SEQ)]
_OWNER = "inbox token"
_TO_URL, _FROM_URL = str.maketrans("+/=", "-_~"), str.maketrans("-_~", "+/=")


class InboxToken(BaseModel):
    token: str
    expires_at: datetime


class InboxMessage(BaseModel):
    seq: int
    id: UUID
    created_at: datetime
    seen: bool
    read: bool
    archived: bool
    content: dict[str, Any] = Field(
        description="The event's type, and the template's parts. Treat them as text."
    )


class InboxPage(BaseModel):
    last_seq: int = Field(description="Listen from here to miss nothing.")
    unread: int
    messages: list[InboxMessage] = Field(description="The newest first.")


class Marking(BaseModel):
    """Give seqs, or up_to. To mark all, pass the last number that the client has shown."""

    model_config = ConfigDict(extra="forbid")

    mark: Mark
    seqs: list[Seq] = Field([], max_length=1000)
    up_to: Seq | None = None

    @model_validator(mode="after")
    def _names_items(self) -> Self:
        if bool(self.seqs) == (self.up_to is not None):
            raise ValueError("give either seqs or up_to")
        return self


@endpoint("POST /api/recipients/{id}/inbox-token", "inbox", InboxToken, status=201)
async def issue_inbox_token(request: Request) -> InboxToken:
    """A token for this recipient's browser or app. Ask for it once you know who they are."""
    expires_at = time.time() + request.runtime.project.settings.gateway.token_life
    sealed = request.runtime.keyring.seal(msgspec.json.encode((request.path("id"), expires_at)), _OWNER)
    return InboxToken(token=sealed.translate(_TO_URL), expires_at=datetime.fromtimestamp(expires_at, UTC))


def holder(request: Request) -> tuple[str, float]:
    """Whose token the request has, and when that expires."""
    http = request.http
    # A browser cannot set a header on a socket or an event stream.
    token = http.query.get("token") or http.headers.get("Authorization", "").partition(" ")[2]
    try:
        claim = request.runtime.keyring.open(token.translate(_FROM_URL), _OWNER)
    except (Unsealable, ValueError):
        raise Problem(401, "This needs a recipient's inbox token.") from None
    recipient_id, expires_at = msgspec.json.decode(claim, type=tuple[str, float])
    if time.time() >= expires_at:
        raise Problem(401, "The inbox token has expired.")
    return recipient_id, expires_at


@endpoint(f"GET {PREFIX}messages", SIGNED, InboxPage, query=("before", "limit", "archived"))
async def list_messages(request: Request) -> object:
    """A page of the inbox, or of its archive. For the next, pass the last `seq` as `before`."""
    recipient_id, _ = holder(request)
    query = request.http.query
    before = validated(Seq, query.get("before", LAST_SEQ), "before")
    limit = validated(Annotated[int, Field(ge=0, le=100)], query.get("limit", 20), "limit")
    archived = validated(bool, query.get("archived", False), "archived")
    return await feeds.page(request.runtime.database, recipient_id, before, limit, archived=archived)


@endpoint(f"POST {PREFIX}marks", SIGNED, InboxPage, takes=Marking)
async def mark_messages(request: Request) -> object:
    """Mark messages, and get the new counts. Any mark makes a notification `delivered`."""
    recipient_id, _ = holder(request)
    wanted, database = await request.body(Marking), request.runtime.database
    ranges = [Range(recipient_id, seq, seq) for seq in set(wanted.seqs)] or [
        Range(recipient_id, 0, wanted.up_to or 0)
    ]
    await feeds.mark(database, wanted.mark, ranges)
    return await feeds.page(database, recipient_id, 0, 0, archived=False)
