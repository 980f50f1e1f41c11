"""What the sandbox needs to know of a server, and the two simple ones: Redis and the simulators."""

import http.client
import json
import os
import signal
import socket
import sys
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from . import provider_keys
from .errors import SandboxError
from .files import write_private
from .processes import Command
from .state import HOST, USER, State

PROBE_TIMEOUT = 3


class Server(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    ports: ClassVar[tuple[str, ...]]
    needs: ClassVar[str | None] = None  # a server that must answer before this one starts
    stop_signal: ClassVar[signal.Signals | None] = None  # where SIGKILL would leave something behind

    def __init__(self, state: State) -> None:
        self.state = state
        self.sandbox_home = Path(state.home)
        self.home = self.sandbox_home / self.name
        self.data = self.home / "data"
        self.log = self.sandbox_home / f"{self.name}.log"
        self.ca_file = self.sandbox_home / "ca.pem"
        self.key_and_certificate = self.sandbox_home / "server.pem"
        self.brokers = Path(state.brokers_prefix)

    def prepare(self) -> None:
        """Make the server's files. Called once, before the first start."""
        self.home.mkdir()

    @abstractmethod
    def command(self) -> Command:
        """The command that runs the server in the foreground."""

    @abstractmethod
    def answers(self) -> bool:
        """Whether a client would be served now. OSError means no."""

    def env(self) -> dict[str, str]:
        """The variables that tell a client how to reach the server."""
        return {}

    def address(self, port: str) -> str:
        return f"{HOST}:{self.state.ports[port]}"

    def connect(self, port: str) -> socket.socket:
        return socket.create_connection((HOST, self.state.ports[port]), PROBE_TIMEOUT)

    def run(self, command: Command) -> None:
        """Run a setup step to its end."""
        if command.launch(self.log).wait() != 0:
            raise SandboxError(f"{self.title} could not be set up: see {self.log}")


class Redis(Server):
    name = "redis"
    title = "Redis"
    ports = ("redis", "redis_tls")

    def prepare(self) -> None:
        super().prepare()
        pem = json.dumps(str(self.key_and_certificate), ensure_ascii=False)
        settings = {
            "bind": HOST,
            "port": self.state.ports["redis"],
            "requirepass": self.state.secrets.redis,
            "appendonly": "yes",
            "appenddirname": self.data.name,
            "appendfsync": "everysec",
            "save": '""',
            "maxmemory-policy": "noeviction",
            "tls-port": self.state.ports["redis_tls"],
            "tls-cert-file": pem,
            "tls-key-file": pem,
            "tls-auth-clients": "no",
        }
        write_private(self.home / "redis.conf", "".join(f"{k} {v}\n" for k, v in settings.items()))

    def command(self) -> Command:
        return Command([self.brokers / "bin/redis-server", "redis.conf"], self.home)

    def answers(self) -> bool:
        with self.connect("redis") as connection, connection.makefile("rb") as replies:
            connection.sendall(f"AUTH {self.state.secrets.redis}\r\nDBSIZE\r\n".encode())
            return replies.readline() == b"+OK\r\n" and replies.readline().startswith(b":")

    def env(self) -> dict[str, str]:
        login = f":{self.state.secrets.redis}"
        verify = f"ssl_ca_certs={quote(str(self.ca_file))}&ssl_check_hostname=true"
        return {
            "POSTBELL_REDIS_URL": f"redis://{login}@{self.address('redis')}/0",
            "SANDBOX_REDIS_TLS_URL": f"rediss://{login}@{self.address('redis_tls')}/0?{verify}",
        }


class Simulators(Server):
    name = "simulators"
    title = "Provider simulators"
    ports = ("simulators", "apns", "smtp")

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.apns_key = self.home / "apns.p8"
        self.sendgrid_key = self.home / "sendgrid.pem"
        self.service_account = self.home / "fcm.json"

    def prepare(self) -> None:
        super().prepare()
        provider_keys.write_signing_key(self.apns_key)
        provider_keys.write_signing_key(self.sendgrid_key)
        token_uri = f"http://{self.address('simulators')}/oauth/token"
        provider_keys.write_service_account(self.service_account, token_uri)

    def command(self) -> Command:
        ports = self.state.ports
        arguments = [sys.executable, "-m", f"{__package__}.simulators", f"--port={ports['simulators']}"]
        arguments += [f"--{name}-port={ports[name]}" for name in ("apns", "smtp")]
        arguments.append(f"--certificate={self.key_and_certificate}")
        return Command(arguments, self.home, {**os.environ, **self.env()})

    def answers(self) -> bool:
        with closing(http.client.HTTPConnection(self.address("simulators"), timeout=PROBE_TIMEOUT)) as client:
            client.request("GET", "/_sim/health")
            return client.getresponse().status == 200

    def env(self) -> dict[str, str]:
        origin = f"http://{self.address('simulators')}"
        secrets = self.state.secrets
        return {
            "SENDGRID_API_KEY": secrets.sendgrid_key,
            "SENDGRID_URL": origin,
            "SENDGRID_WEBHOOK_KEY": provider_keys.verification_key(self.sendgrid_key),
            "SENDGRID_SIGNING_KEY_FILE": str(self.sendgrid_key),
            "APNS_URL": f"https://{self.address('apns')}",
            "APNS_KEY_FILE": str(self.apns_key),
            "APNS_KEY_ID": "SANDBOXKEY",
            "APNS_TEAM_ID": "SANDBOXTEA",
            "APNS_TOPIC": "com.example.shop",
            "FCM_URL": origin,
            "FCM_CREDENTIALS_FILE": str(self.service_account),
            "SMTP_HOST": HOST,
            "SMTP_PORT": str(self.state.ports["smtp"]),
            "SMTP_USERNAME": USER,
            "SMTP_PASSWORD": secrets.smtp,
            "TWILIO_ACCOUNT_SID": secrets.twilio_sid,
            "TWILIO_AUTH_TOKEN": secrets.twilio_token,
            "TWILIO_URL": origin,
            "CHAT_URL": f"{origin}/hooks/chat",
            "WEBHOOK_SECRET": secrets.webhook,
            "SIMULATOR_URL": origin,
        }
