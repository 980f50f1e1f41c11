"""The throwaway keys of the simulated providers."""

import json
from base64 import b64encode
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key

from .certificates import private_pem
from .files import write_private


def write_signing_key(file: Path) -> None:
    write_private(file, private_pem(ec.generate_private_key(ec.SECP256R1())))


def write_service_account(file: Path, token_uri: str) -> None:
    account = {
        "type": "service_account",
        "project_id": "postbell-sandbox",
        "client_email": "push@postbell-sandbox.example",
        "private_key_id": "sandbox",
        "private_key": private_pem(rsa.generate_private_key(65537, 2048)),
        "token_uri": token_uri,
    }
    write_private(file, json.dumps(account))


def verification_key(file: Path) -> str:
    """A signing key's public half, as SendGrid shows it."""
    public = load_pem_private_key(file.read_bytes(), None).public_key()
    return b64encode(public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).decode()
