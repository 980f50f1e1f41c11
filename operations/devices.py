"""Registers push tokens, one at a time or from a file."""

from collections.abc import Awaitable
from pathlib import Path
from zoneinfo import ZoneInfo

from ..config.columns import ID_ALIASES
from ..config.project import Project
from ..schema.device import DEVICE, Device, Registration, device_id
from ..schema.errors import InvalidField
from ..store import devices
from ..store.database import Sql
from ..store.devices import Ending
from ..store.runtime import Runtime
from .files import BadRows, Row, read_rows
from .imports import Imported, id_in, import_rows, named_fields, past_time

_PLATFORMS = {"ios": ("apns", "fcm"), "android": ("fcm",), "web": ("fcm",)}
_ALIASES = ID_ALIASES | {
    **dict.fromkeys(("device_token", "push_token"), "token"),
    **dict.fromkeys(("updated_at", "last_seen", "last_seen_at"), "registered_at"),
    "platform": "provider",
    "version": "app_version",
}


def device_of(project: Project, recipient_id: str, registration: Registration) -> Device:
    kinds = {
        name: project.settings.providers[name]["kind"]
        for channel, address in project.addresses.items()
        if address == DEVICE
        for name in project.settings.channels[channel].providers
    }
    named, token = registration.provider, registration.token
    fitting = [named] if named in kinds else []
    for kind in _PLATFORMS.get(named.lower(), (named.lower(),)):
        # An iOS app may hold either kind of token, and only APNs's is plain hex.
        if kind != "apns" or set(token) <= set("0123456789abcdef"):
            fitting = fitting or [name for name in kinds if kinds[name] == kind]
    if len(fitting) != 1:
        raise InvalidField(
            "provider", f"should name one of the push providers: {', '.join(kinds) or 'there is none'}"
        )
    return Device(device_id(token), recipient_id, fitting[0], token, registration.app_version)


async def register_device(runtime: Runtime, recipient_id: str, registration: Registration) -> str:
    device = device_of(runtime.project, recipient_id, registration)
    async with runtime.database.transaction() as transaction:
        if registration.replaces and registration.replaces != device.token:
            await devices.end(
                transaction, [Ending(device_id(registration.replaces), recipient_id, "retired", "replaced")]
            )
        await devices.register(transaction, [device], live=True)
    return device.id


def import_devices(
    runtime: Runtime, path: Path, *, zone: ZoneInfo | None = None, skip_bad: bool = False
) -> Awaitable[Imported]:
    result = Imported(BadRows(path))

    def read(row: Row) -> Device:
        fields = named_fields(row, _ALIASES)
        owner, registered_at = id_in(fields), past_time(fields, "registered_at", zone)
        result.ignored.update(fields.keys() - {*Registration.model_fields, "id", "registered_at"})
        registration = Registration.model_validate(
            {key: fields[key] for key in fields if key in Registration.model_fields}
        )
        try:
            device = device_of(runtime.project, owner, registration)
        except InvalidField as error:
            raise ValueError(str(error)) from None
        device.registered_at = registered_at
        return device

    async def save(sql: Sql, batch: list[Device]) -> None:
        await devices.register(sql, batch, live=False)

    return import_rows(runtime, read_rows(path, _ALIASES, "id"), result, read, save, skip_bad)
