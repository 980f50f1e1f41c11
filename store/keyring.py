"""Encryption and keyed hashes under POSTBELL_SECRET_KEY. Older keys still open what they sealed."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from hashlib import blake2b

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..schema.errors import PostbellError

_NONCE = 12


class Unsealable(PostbellError):
    pass


def _derive(secret: str, purpose: str) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=f"postbell {purpose}".encode()).derive(secret.encode())


class Keyring:
    def __init__(self, secrets: Sequence[str]) -> None:
        """The first secret is the current one."""
        self._secret = secrets[0]
        self._ciphers = {
            _derive(secret, "id").hex()[:8]: AESGCM(_derive(secret, "seal")) for secret in secrets
        }
        self._current = next(iter(self._ciphers))
        self._hash_keys = [_derive(secret, "hash") for secret in secrets]

    def derive(self, purpose: str) -> bytes:
        return _derive(self._secret, f"derived {purpose}")

    def seal(self, content: bytes, owner: str) -> str:
        """KEY_ID.BASE64, which opens only for the same owner."""
        nonce = os.urandom(_NONCE)
        sealed = nonce + self._ciphers[self._current].encrypt(nonce, content, owner.encode())
        return f"{self._current}.{b64encode(sealed).decode()}"

    def open(self, token: str, owner: str) -> bytes:
        key_id, _, encoded = token.partition(".")
        if not encoded:
            raise Unsealable("its secret fields have been purged")
        if key_id not in self._ciphers:
            raise Unsealable(f"key {key_id} is in neither POSTBELL_SECRET_KEY nor POSTBELL_OLD_SECRET_KEYS")
        sealed = b64decode(encoded)
        try:
            return self._ciphers[key_id].decrypt(sealed[:_NONCE], sealed[_NONCE:], owner.encode())
        except InvalidTag:
            raise Unsealable("the encrypted content was changed") from None

    def is_current(self, token: str) -> bool:
        return token.startswith(f"{self._current}.")

    def fingerprints(self, content: bytes) -> Iterator[str]:
        """One for each key, the current first. Keyed, or a six-digit code could be found by trying."""
        for key in self._hash_keys:
            yield blake2b(content, key=key, digest_size=8).hexdigest()
