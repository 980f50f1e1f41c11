"""What a sandbox remembers between commands: its ports, secrets and processes."""

import base64
import random
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec

from .errors import SandboxError
from .files import write_private
from .processes import Started

HOST = "127.0.0.1"
USER = "postbell"

# Below the ephemeral range, so that no client takes a port while its server is down.
PORT_RANGE = range(10_000, 32_000)


def _password() -> str:
    return secrets.token_hex(16)


class Secrets(msgspec.Struct):
    postgres: str = msgspec.field(default_factory=_password)
    redis: str = msgspec.field(default_factory=_password)
    rabbitmq: str = msgspec.field(default_factory=_password)
    erlang_cookie: str = msgspec.field(default_factory=_password)
    kafka: str = msgspec.field(default_factory=_password)
    secret_key: str = msgspec.field(default_factory=lambda: secrets.token_urlsafe(32))
    sendgrid_key: str = msgspec.field(default_factory=lambda: f"SG.{_password()}")
    twilio_sid: str = msgspec.field(default_factory=lambda: f"AC{_password()}")
    twilio_token: str = msgspec.field(default_factory=_password)
    smtp: str = msgspec.field(default_factory=_password)
    webhook: str = msgspec.field(
        default_factory=lambda: f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
    )


class State(msgspec.Struct, forbid_unknown_fields=True):
    # Everything that `down` deletes is named here, and was made by the sandbox.
    home: str
    postgres_home: str
    postgres_prefix: str
    brokers_prefix: str
    kafka_jars: str | None  # None: the memory-only broker stands in
    servers: list[str]
    ports: dict[str, int]
    secrets: Secrets = msgspec.field(default_factory=Secrets)
    processes: dict[str, Started] = {}
    complete: bool = False  # every server has answered once, so there may be data worth keeping

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise SandboxError(f"{path} is not a sandbox's state: {error}") from error

    def save(self, path: Path) -> None:
        write_private(path, msgspec.json.format(msgspec.json.encode(self)).decode())


def free_ports(names: Iterable[str]) -> dict[str, int]:
    candidates = filter(is_free, random.SystemRandom().sample(PORT_RANGE, 1000))
    return {name: next(candidates) for name in names}


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
