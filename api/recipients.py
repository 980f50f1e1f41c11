"""Recipients' profiles."""

from typing import Annotated

from pydantic import BaseModel, Field

from ..schema.recipient import Profile, Recipient
from ..store.recipients import load_recipient, save_recipients
from .endpoint import MAX_BATCH, Endpoints, Request, parsed, validated
from .problems import Problem

endpoint = Endpoints()


class Saved(BaseModel):
    saved: int


@endpoint("GET /api/recipients/{id}", "recipients", Recipient)
async def read_recipient(request: Request) -> object:
    """A recipient's profile."""
    if recipient := await load_recipient(request.runtime.database, request.path("id")):
        return recipient
    raise Problem(404, "There is no such recipient.")


@endpoint("PUT /api/recipients/{id}", "recipients", Recipient, takes=Profile)
async def replace_recipient(request: Request) -> object:
    """Create or replace a profile. What is not given is cleared; preferences are kept."""
    return await _save(request, replace=True)


@endpoint("PATCH /api/recipients/{id}", "recipients", Recipient, takes=Profile)
async def change_recipient(request: Request) -> object:
    """Create a profile, or change the fields that are given."""
    return await _save(request, replace=False)


async def _save(request: Request, *, replace: bool) -> object:
    recipient_id, fields = request.path("id"), parsed(await request.read())
    if isinstance(fields, dict) and str(fields.get("id")) == recipient_id:
        del fields["id"]  # so that what GET returns can be sent back
    profile: Profile = validated(Profile, fields)
    recipient = Recipient.model_construct(id=recipient_id, **profile.model_dump(exclude_unset=True))
    await save_recipients(request.runtime.database, [recipient], replace=replace)
    return await read_recipient(request)


@endpoint(
    "POST /api/recipients",
    "recipients",
    Saved,
    takes=Recipient | Annotated[list[Recipient], Field(min_length=1, max_length=MAX_BATCH)],
)
async def change_recipients(request: Request) -> Saved:
    """Create or change up to 1,000 profiles, all or none."""
    bodies, is_list = await request.batch()
    if is_list:
        recipients = validated(list[Recipient], [parsed(body, index) for index, body in enumerate(bodies)])
    else:
        recipients = [validated(Recipient, parsed(bodies[0]))]
    await save_recipients(request.runtime.database, recipients)
    return Saved(saved=len(recipients))
