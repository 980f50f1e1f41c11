"""A directory's own PostgreSQL, Redis, RabbitMQ, Kafka and provider simulators."""

import os
import secrets
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path

from . import certificates
from .errors import SandboxError
from .files import locked, write_private
from .install import Cache, is_root
from .kafka import Kafka, MockKafka
from .postgres import Postgres
from .processes import spawn
from .rabbitmq import TOOLS, PortMapper, RabbitMQ, SecondNode, ThirdNode
from .servers import Redis, Server, Simulators
from .state import State, free_ports, is_free

__all__ = ["Sandbox", "SandboxError"]

_KINDS: tuple[type[Server], ...] = (
    Postgres,
    Redis,
    PortMapper,
    RabbitMQ,
    SecondNode,
    ThirdNode,
    Kafka,
    Simulators,
)
CLUSTER = (PortMapper.name, RabbitMQ.name, SecondNode.name, ThirdNode.name)
USUAL = tuple(kind.name for kind in _KINDS if kind not in (SecondNode, ThirdNode))
START_TIMEOUT = 180


def _silent(_line: str) -> None:
    pass


class Sandbox:
    """All state is in the directory, so any process can carry on from another."""

    def __init__(self, directory: Path, report: Callable[[str], None] = _silent) -> None:
        self.directory = directory.resolve()
        self.env_file = self.directory / "env"
        self._state_file = self.directory / "sandbox.json"
        self._report = report

    def up(self, *, require_apache_kafka: bool = False, only: Collection[str] = USUAL) -> dict[str, str]:
        """Start whatever is not running, write the env file, and return its variables.

        `only` names the servers of a new sandbox.
        """
        require_apache_kafka |= os.environ.get("CI", "").lower() in ("true", "1")
        with self._turn():
            state = State.load(self._state_file)
            if state is not None and not state.complete:
                self._remove(state)  # a first start was cut short, so its files cannot be trusted
                state = None
            state = state or self._create(require_apache_kafka, only)
            if require_apache_kafka and state.kafka_jars is None:
                raise SandboxError(
                    f"Apache Kafka is required, but {self.directory} has the memory-only broker: "
                    "take that sandbox down first"
                )
            servers = _servers(state)
            _Start(state, self._state_file, self._report).run(list(servers))
            state.complete = True
            state.save(self._state_file)

            env = {key: value for server in servers.values() for key, value in server.env().items()}
            env["POSTBELL_SECRET_KEY"] = state.secrets.secret_key
            env["SANDBOX_CA_FILE"] = str(Postgres(state).ca_file)
            write_private(self.env_file, "".join(f"{k}={shlex.quote(v)}\n" for k, v in sorted(env.items())))
            return env

    def down(self) -> None:
        """Stop every server and delete the files that the sandbox made."""
        if not self.directory.is_dir():
            return
        with self._turn():
            if state := State.load(self._state_file):
                self._remove(state)

    def kill(self, name: str) -> None:
        """SIGKILL one server with its children, as a crash would."""
        with self._turn():
            if started := self._state_with(name).processes.get(name):
                started.stop()

    def start(self, name: str) -> None:
        """Start one server again on its ports and data, and return when it answers."""
        with self._turn():
            _Start(self._state_with(name), self._state_file, self._report).run([name])

    @contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        """Meanwhile the server's connections stay open, and nothing on them is answered."""
        with self._state_with(name).processes[name].frozen():
            yield

    def data_of(self, name: str) -> Path:
        """The folder that holds a server's data, to copy or delete while the server is down."""
        return _servers(self._state_with(name))[name].data

    def follow(self, primary: "Sandbox") -> dict[str, str]:
        """Replace this PostgreSQL with a streaming replica of another sandbox's, and return the variables."""
        self.kill(Postgres.name)
        with self._turn():
            state, source = self._state(), primary._state()
            state.secrets.postgres = source.secrets.postgres
            Postgres(state).copy_from(Postgres(source))
            state.save(self._state_file)
        return self.up()

    def program(self, name: str) -> Path:
        """The path of an installed program. RabbitMQ's tools come aimed at this sandbox's node."""
        state = self._state()
        if name in TOOLS:
            return RabbitMQ(state).home / name
        for prefix in (state.postgres_prefix, state.brokers_prefix):
            if (path := Path(prefix, "bin", name)).is_file():
                return path
        raise SandboxError(f"The sandbox has no program named {name!r}")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with locked(self.directory, lambda: self._report("Waiting for another sandbox command")):
                yield
        except OSError as error:
            raise SandboxError(f"Cannot run the sandbox in {self.directory}: {error}") from error

    def _state(self) -> State:
        state = State.load(self._state_file)
        if state is None or not state.complete:
            raise SandboxError(f"No sandbox is up in {self.directory}")
        return state

    def _state_with(self, name: str) -> State:
        state = self._state()
        if name not in state.servers:
            raise SandboxError(f"No server is named {name!r}: choose from {', '.join(state.servers)}")
        return state

    def _create(self, require_apache_kafka: bool, only: Collection[str]) -> State:
        if self.env_file.exists():
            raise SandboxError(f"{self.env_file} exists and is not a sandbox's: choose another directory")
        cache = Cache(self._report)
        postgres, brokers = cache.postgres(), cache.brokers()
        try:
            jars = str(cache.kafka())
        except SandboxError as error:
            if require_apache_kafka:
                raise SandboxError(f"Apache Kafka is required, but {error}") from error
            self._report(f"Using a memory-only broker in place of Apache Kafka: {error}")
            jars = None

        home = self.directory / f"servers-{secrets.token_hex(4)}"
        state = State(
            home=str(home),
            # The user that PostgreSQL drops to can enter the cache, but maybe not this directory.
            postgres_home=str(cache.postgres_root / "data" / home.name if is_root() else home / "postgres"),
            postgres_prefix=str(postgres),
            brokers_prefix=str(brokers),
            kafka_jars=jars,
            servers=list(only),
            ports=free_ports(port for kind in _KINDS for port in kind.ports),
        )
        state.save(self._state_file)
        home.mkdir(mode=0o700)
        server = Postgres(state)
        certificates.issue(server.ca_file, server.key_and_certificate)
        return state

    def _remove(self, state: State) -> None:
        for name, server in reversed(_servers(state).items()):
            if started := state.processes.get(name):
                started.stop(server.stop_signal)
        for folder in (state.postgres_home, state.home):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        self.env_file.unlink(missing_ok=True)
        self._state_file.unlink()


def _servers(state: State) -> dict[str, Server]:
    servers = {kind.name: kind(state) for kind in _KINDS if kind.name in state.servers}
    if state.kafka_jars is None and Kafka.name in servers:
        servers[Kafka.name] = MockKafka(state)
    return servers


class _Start:
    """One attempt to start some servers side by side. If one fails, those it started are stopped."""

    def __init__(self, state: State, state_file: Path, report: Callable[[str], None]) -> None:
        self.state = state
        self.state_file = state_file
        self.report = report
        self.servers = _servers(state)
        self.started: list[Server] = []
        self.saving = threading.Lock()
        self.launching = {name: threading.Lock() for name in self.servers}
        self.abandoned = threading.Event()

    def run(self, names: list[str]) -> None:
        wanted = [self.servers[name] for name in names]
        began = time.monotonic()
        with ThreadPoolExecutor(len(wanted)) as pool:
            try:
                pending = {pool.submit(self._bring_up, server): server for server in wanted}
                for future in as_completed(pending):
                    future.result()
                    if (server := pending[future]) in self.started and not isinstance(server, PortMapper):
                        address = server.address(server.ports[0])
                        self.report(f"{server.title} ready on {address} ({time.monotonic() - began:.1f} s)")
            except BaseException:
                self.abandoned.set()
                pool.shutdown()
                for server in reversed(self.started):
                    self.state.processes[server.name].stop(server.stop_signal)
                raise

    def _bring_up(self, server: Server) -> None:
        if server.needs:
            self._bring_up(self.servers[server.needs])
        with self.launching[server.name]:  # several may need it
            known = self.state.processes.get(server.name)
            if known is None or known.find() is None:
                try:
                    self._launch(server)
                except OSError as error:
                    raise SandboxError(f"{server.title} did not start ({error}): see {server.log}") from error
        self._wait_for(server)

    def _launch(self, server: Server) -> None:
        for port in server.ports:
            if not is_free(self.state.ports[port]):
                raise SandboxError(f"{server.title} cannot start: {server.address(port)} is in use")
        if not self.state.complete:
            server.prepare()
        with self.saving:
            self.state.processes[server.name] = spawn(server.command(), server.log)
            self.started.append(server)
            self.state.save(self.state_file)

    def _wait_for(self, server: Server) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not self.abandoned.wait(0.05):
            if self.state.processes[server.name].find() is None:
                raise SandboxError(f"{server.title} exited while starting: see {server.log}")
            with suppress(OSError):
                if server.answers():
                    return
            if time.monotonic() > deadline:
                raise SandboxError(f"{server.title} did not answer in {START_TIMEOUT} s: see {server.log}")
