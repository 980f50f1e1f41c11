"""Signs receipts as the providers do, with the keys in a sandbox's variables."""

import hmac
import time
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key


def signing_key(file: str) -> ec.EllipticCurvePrivateKey:
    key = load_pem_private_key(Path(file).read_bytes(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError(f"{file} should hold an elliptic-curve key")
    return key


def sendgrid_headers(env: Mapping[str, str], body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    key = signing_key(env["SENDGRID_SIGNING_KEY_FILE"])
    signature = key.sign(timestamp.encode() + body, ec.ECDSA(SHA256()))
    return {
        "Content-Type": "application/json",
        "X-Twilio-Email-Event-Webhook-Signature": b64encode(signature).decode(),
        "X-Twilio-Email-Event-Webhook-Timestamp": timestamp,
    }


def twilio_headers(env: Mapping[str, str], url: str, form: Mapping[str, str]) -> dict[str, str]:
    signed = url.partition("#")[0] + "".join(f"{name}{value}" for name, value in sorted(form.items()))
    signature = hmac.digest(env["TWILIO_AUTH_TOKEN"].encode(), signed.encode(), "sha1")
    return {
        "Content-Type": "application/x-www-form-urlencoded",
        "X-Twilio-Signature": b64encode(signature).decode(),
    }
