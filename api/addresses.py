"""Where messages go and must not go: devices, and the suppression list."""

from datetime import datetime

from pydantic import BaseModel, Field

from ..operations.devices import register_device
from ..operations.suppress import AddressChange, change_suppressions
from ..schema.device import Registration, device_id
from ..store import devices
from ..store.devices import Ending
from .endpoint import Endpoints, Request
from .problems import Problem

endpoint = Endpoints()


class DeviceStatus(BaseModel):
    device_id: str
    provider: str
    app_version: str | None
    state: str = Field(description="live, disabled or retired.")
    reason: str | None
    registered_at: datetime


class Suppression(BaseModel):
    kind: str
    changed_at: datetime
    origin: str


@endpoint("GET /api/recipients/{id}/devices", "recipients", list[DeviceStatus])
async def list_devices(request: Request) -> list[DeviceStatus]:
    """A recipient's devices, without their tokens."""
    rows = await devices.of_recipient(request.runtime.database, request.path("id"))
    return [DeviceStatus.model_validate(row) for row in rows]


@endpoint("POST /api/recipients/{id}/devices", "recipients", DeviceStatus, takes=Registration)
async def add_device(request: Request) -> DeviceStatus:
    """Register or refresh a token. If it was someone else's, their messages to it stop."""
    registered = await register_device(request.runtime, request.path("id"), await request.body(Registration))
    for device in await list_devices(request):
        if device.device_id == registered:
            return device
    raise Problem(409, "Someone else registered this token at the same moment.")


@endpoint("DELETE /api/recipients/{id}/devices/{device}", "recipients", None, status=204)
async def remove_device(request: Request) -> None:
    """Stop sending to a device, by its id or its token, as when its user signs out."""
    recipient_id, named = request.path("id"), request.path("device")
    endings = [Ending(key, recipient_id, "retired", "removed") for key in (named, device_id(named))]
    await devices.end(request.runtime.database, endings)


@endpoint("POST /api/suppressions", "recipients", list[Suppression], takes=AddressChange)
async def edit_suppressions(request: Request) -> object:
    """Add or remove suppressions of an address, and list those in force. With neither, it only lists."""
    return await change_suppressions(request.runtime, await request.body(AddressChange), request.actor)
