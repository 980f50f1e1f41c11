"""Recipients who can be reached on every channel."""

from postbell.schema.device import Device, device_id
from postbell.store import devices
from tests.harness import Shop


def address_of(person: int, channel: str) -> str:
    token = f"{person:064x}" if person % 2 == 0 else f"token-{person}"
    return {"email": f"u{person}@example.com", "sms": f"+1202{5500000 + person}", "push": token}[channel]


async def add_people(shop: Shop, count: int, *, has_devices: bool = True) -> None:
    """Each has an email address, a number and a device: even ones on APNs, odd ones on FCM."""
    await shop.add_people(count)
    shop.sql(
        "UPDATE postbell.recipients SET phone = '+1202' || 5500000 + substr(id, 2)::int WHERE id LIKE 'u%'"
    )
    tokens = (address_of(person, "push") for person in range(count * has_devices))
    owned = [
        Device(device_id(token), f"u{person}", "fcm" if person % 2 else "apns", token)
        for person, token in enumerate(tokens)
    ]
    await devices.register(shop.runtime.database, owned, live=True)
