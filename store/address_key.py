"""The key that hashes addresses and signs the links in messages."""

import hmac
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import blake2b
from uuid import UUID

from ..config.units import DAY
from ..schema.errors import PostbellError
from .database import Sql, queries
from .keyring import Keyring, Unsealable

_SQL = queries("suppressions")
_SIGNATURE = 16
LINK_LIFE = 180 * DAY  # of a link to the preference page


class AddressKey:
    """It never changes, or every opt-out and unsubscribe link would lapse. It is stored under the keyring."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def hash(self, address: str) -> str:
        return blake2b(address.lower().encode(), key=self._key, digest_size=16, person=b"address").hexdigest()

    def unsubscribe_token(self, address: str, notification_id: str) -> str:
        return self._signed(bytes.fromhex(self.hash(address)) + UUID(notification_id).bytes, b"unsubscribe")

    def read_token(self, token: str) -> tuple[str, str] | None:
        """The address's hash and the notification's id, if we made it."""
        claim = self._verified(token, b"unsubscribe")
        return (claim[:16].hex(), str(UUID(bytes=claim[16:]))) if claim else None

    def preferences_token(self, recipient_id: str, expires_at: int) -> str:
        return self._signed(expires_at.to_bytes(5) + recipient_id.encode(), b"preferences")

    def read_preferences_token(self, token: str) -> tuple[str, int] | None:
        """The recipient's id and the link's expiry, if we made it."""
        claim = self._verified(token, b"preferences")
        return (claim[5:].decode(), int.from_bytes(claim[:5])) if claim else None

    def _signed(self, claim: bytes, purpose: bytes) -> str:
        signature = blake2b(claim, key=self._key, digest_size=_SIGNATURE, person=purpose).digest()
        return urlsafe_b64encode(claim + signature).decode().rstrip("=")

    def _verified(self, token: str, purpose: bytes) -> bytes | None:
        try:
            claim = urlsafe_b64decode(f"{token}==")[:-_SIGNATURE]
        except ValueError:
            return None
        return claim if hmac.compare_digest(self._signed(claim, purpose), token) else None


async def load_address_key(sql: Sql, keyring: Keyring) -> AddressKey:
    """Make it on first use, and seal it anew once the secret key has been rotated."""
    sealed = await sql.value(_SQL["key"], fresh=keyring.seal(os.urandom(32), "addresses"), reseal=False)
    try:
        key = keyring.open(sealed, "addresses")
    except Unsealable as error:
        raise PostbellError(f"The suppression list cannot be read, so nothing can be sent: {error}") from None
    if not keyring.is_current(sealed):
        await sql.rows(_SQL["key"], fresh=keyring.seal(key, "addresses"), reseal=True)
    return AddressKey(key)
