"""Settings that hold a private key or name a certificate authority."""

import ssl
from pathlib import Path
from typing import Annotated

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import AfterValidator, BeforeValidator, SecretStr


def text_or_file(name: str, text: SecretStr | None, file: Path | None) -> str:
    if text and not file:
        return text.get_secret_value()
    if text or not file:
        raise ValueError(f"needs either {name} or {name}_file")
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise ValueError(f"{name}_file cannot be read: {error.strerror}") from None


def private_key(pem: str) -> PrivateKeyTypes | None:
    """Only to check a setting: every command does, so RSA's slow arithmetic check is left to the signer."""
    try:
        return load_pem_private_key(pem.encode(), None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None


def _authority(file: Path) -> Path:
    try:
        ssl.create_default_context(cafile=file)
    except OSError:
        raise ValueError("should be a readable file of PEM certificates") from None
    return file


# Blank, as from ${VARIABLE:-}, means the system's authorities.
CaFile = Annotated[
    Annotated[Path, AfterValidator(_authority)] | None, BeforeValidator(lambda file: file or None)
]
