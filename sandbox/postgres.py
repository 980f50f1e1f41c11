"""PostgreSQL, which refuses root and so may run as another user."""

import os
import pwd
import shutil
import signal
from pathlib import Path
from urllib.parse import quote

import psycopg

from .errors import SandboxError
from .files import make_public, write_private
from .install import is_root
from .processes import Command
from .servers import PROBE_TIMEOUT, Server
from .state import HOST, USER, State

DATABASE = "postbell"


class Postgres(Server):
    name = "postgres"
    title = "PostgreSQL"
    ports = ("postgres",)
    stop_signal = signal.SIGQUIT  # immediate, but frees its shared memory

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.home = Path(state.postgres_home)
        self.data = self.home / "data"

    def prepare(self) -> None:
        make_public(self.home.parent)
        self.home.mkdir(mode=0o700)
        password = self._write("password", self.state.secrets.postgres)
        pem = self._write("server.pem", self.key_and_certificate.read_text())
        if user := _user():
            os.chown(self.home, *user)  # last, so that root writes in no directory of another user's
        settings = {
            "listen_addresses": HOST,
            "port": self.state.ports["postgres"],
            "unix_socket_directories": "",
            "max_connections": 300,
            "shared_buffers": "256MB",
            "dynamic_shared_memory_type": "mmap",  # a container's /dev/shm is small, and outlives a kill
            "timezone": "UTC",
            "ssl": "on",
            "ssl_cert_file": f"../{pem.name}",
            "ssl_key_file": f"../{pem.name}",
        }
        options = ["--encoding=UTF8", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        options += [f"--username={USER}", f"--pwfile={password}", "--auth=scram-sha-256", "--no-sync"]
        options += [f"--set={key}={value}" for key, value in settings.items()]
        self.run(self._command("initdb", *options))

    def copy_from(self, primary: "Postgres") -> None:
        """Make the data a replica's. It keeps its own settings, and so its port."""
        settings = (self.data / "postgresql.conf").read_text()
        shutil.rmtree(self.data)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self.run(self._command("pg_basebackup", f"--dbname={primary._url('postgres')}", *options))
        (self.data / "postgresql.conf").write_text(settings)

    def command(self) -> Command:
        # We know that the last server is dead; PostgreSQL would take its unreaped pid for a live one.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        return self._command("postgres")

    def answers(self) -> bool:
        url = f"{self._url('postgres')}?sslmode=disable"
        try:
            with psycopg.connect(url, autocommit=True, connect_timeout=PROBE_TIMEOUT) as connection:
                if not self.state.complete:
                    connection.execute(f"CREATE DATABASE {DATABASE}")
        except psycopg.errors.DuplicateDatabase:
            pass
        except psycopg.OperationalError:
            return False
        return True

    def env(self) -> dict[str, str]:
        url = self._url(DATABASE)
        return {
            "POSTBELL_DATABASE_URL": url,
            "SANDBOX_DATABASE_TLS_URL": f"{url}?sslmode=verify-full&sslrootcert={quote(str(self.ca_file))}",
        }

    def _url(self, database: str) -> str:
        return f"postgresql://{USER}:{self.state.secrets.postgres}@{self.address('postgres')}/{database}"

    def _command(self, program: str, *options: str) -> Command:
        path = Path(self.state.postgres_prefix) / "bin" / program
        return Command([path, "-D", self.data, *options], self.home, {"PATH": os.defpath}, _user())

    def _write(self, name: str, text: str) -> Path:
        path = self.home / name
        write_private(path, text)
        if user := _user():
            os.chown(path, *user)
        return path


def _user() -> tuple[int, int] | None:
    if not is_root():
        return None
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise SandboxError("PostgreSQL refuses to run as root, and there is no user nobody") from None
    return nobody.pw_uid, nobody.pw_gid
