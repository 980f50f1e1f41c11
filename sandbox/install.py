"""The cache of server programs, filled from conda-forge and through Maven."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import platformdirs

from .certificates import write_java_truststore
from .errors import SandboxError
from .files import locked, make_public, others_can_reach, write_private

POSTGRES = ("postgresql 18.*",)
BROKERS = ("rabbitmq-server 4.2.*", "redis-server 8.*", "openjdk 21.*", "maven")
KAFKA = (
    "org.apache.kafka:kafka_2.13:4.1.2",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.25.3",  # without it Kafka logs nothing
)
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
DOWNLOAD_TIMEOUT = 1800
PROGRESS_EVERY = 10

# RabbitMQ's scripts leave these paths unquoted, which breaks in a directory with a space.
RABBITMQ_QUOTING = {
    "rabbitmq-defaults": {"SYS_PREFIX={prefix}": 'SYS_PREFIX="{prefix}"'},
    "rabbitmq-env": {
        "readlink -f $SCRIPT_PATH": 'readlink -f "$SCRIPT_PATH"',
        "dirname $SCRIPT_PATH": 'dirname "$SCRIPT_PATH"',
        ". ${RABBITMQ_SCRIPTS_DIR}/rabbitmq-defaults": '. "${RABBITMQ_SCRIPTS_DIR}/rabbitmq-defaults"',
    },
}


def is_root() -> bool:
    return os.geteuid() == 0


def default_cache() -> Path:
    # Root's home is closed to the user that PostgreSQL runs as.
    if is_root():
        return platformdirs.site_cache_path("postbell").resolve()
    return platformdirs.user_cache_path("postbell").resolve()


class Cache:
    """Each method returns where something is installed, installing it first if need be."""

    def __init__(self, report: Callable[[str], None]) -> None:
        chosen = os.environ.get("POSTBELL_CACHE_DIR")
        self.root = Path(chosen).expanduser().resolve() if chosen else default_cache()
        self.report = report

    @property
    def postgres_root(self) -> Path:
        """The cache, or the default one if the user that PostgreSQL drops to cannot enter it."""
        if not is_root():
            return self.root
        for root in (self.root, default_cache()):
            if others_can_reach(root):
                return root
        raise SandboxError(
            f"PostgreSQL runs as nobody, who cannot enter {self.root}: "
            "set POSTBELL_CACHE_DIR to a directory that other users can reach"
        )

    def postgres(self) -> Path:
        def fill(prefix: Path, scratch: Path) -> None:
            self._conda(prefix, scratch, POSTGRES)

        return self._once(self.postgres_root, "postgres", POSTGRES, "PostgreSQL", fill)

    def brokers(self) -> Path:
        def fill(prefix: Path, scratch: Path) -> None:
            self._conda(prefix, scratch, BROKERS)
            _quote_rabbitmq_paths(prefix)

        return self._once(self.root, "brokers", BROKERS, "RabbitMQ, Redis and Java", fill)

    def kafka(self) -> Path:
        brokers = self.brokers()

        def fill(jars: Path, scratch: Path) -> None:
            (scratch / "pom.xml").write_text(_pom(KAFKA))
            arguments = ["--batch-mode", "--strict-checksums", COPY_JARS, f"-DoutputDirectory={jars}"]
            arguments.append(f"-Dmaven.repo.local={scratch / 'repository'}")
            # The user's own Maven knows their mirrors and certificates.
            if maven := shutil.which("mvn"):
                try:
                    return self._download([maven, *arguments], jars, scratch)
                except SandboxError:
                    pass  # it may only lack a Java, which ours has
            java = {"JAVA_HOME": str(brokers / "lib/jvm")}
            # Java ignores SSL_CERT_FILE, which is how a proxy's authority usually arrives.
            if bundle := os.environ.get("SSL_CERT_FILE"):
                write_java_truststore(Path(bundle), scratch / "trusted.p12")
                options = os.environ.get("MAVEN_OPTS", "")
                java["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=trusted.p12 {options}"
            return self._download([str(brokers / "bin/mvn"), *arguments], jars, scratch, java)

        return self._once(self.root, "kafka", KAFKA, "Apache Kafka", fill)

    def _once(
        self, root: Path, name: str, specs: Sequence[str], title: str, fill: Callable[[Path, Path], None]
    ) -> Path:
        # Conda packages embed their prefix, so they are installed in place and marked when whole.
        target = root / f"{name}-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:8]}"
        marker = target / ".complete"
        if marker.exists():
            return target
        make_public(root)
        with locked(root, lambda: self.report("Waiting for another process to finish installing")):
            if marker.exists():
                return target
            self.report(f"Installing {title} into {root} (first run only)")
            _log_of(target).unlink(missing_ok=True)
            for leftover in (target, *root.glob("scratch-*")):
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=root, prefix="scratch-") as scratch:
                fill(target, Path(scratch))
            marker.touch()
        return target

    def _conda(self, prefix: Path, scratch: Path, specs: Sequence[str]) -> None:
        command = [sys.executable, "-m", f"{__package__}.conda", str(prefix), str(scratch), *specs]
        try:
            self._download(command, prefix, scratch)
        except SandboxError as error:
            raise SandboxError(f"Cannot install {', '.join(specs)} from conda-forge: {error}") from error

    def _download(
        self, command: list[str], target: Path, scratch: Path, env: Mapping[str, str] | None = None
    ) -> None:
        log = _log_of(target)
        began = time.monotonic()
        with log.open("ab") as output:
            process = subprocess.Popen(
                command,
                cwd=scratch,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                umask=0o022,
            )
        try:
            while process.returncode is None and time.monotonic() - began < DOWNLOAD_TIMEOUT:
                try:
                    process.wait(PROGRESS_EVERY)
                except subprocess.TimeoutExpired:
                    self.report(f"Still downloading ({time.monotonic() - began:.0f} s)")
        finally:
            process.kill()
        if process.wait() != 0:
            raise SandboxError(f"the download failed, see {log}")


def _log_of(target: Path) -> Path:
    return target.with_suffix(".log")


def _pom(artifacts: Sequence[str]) -> str:
    dependency = (
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    )
    return (
        "<project><modelVersion>4.0.0</modelVersion><groupId>postbell</groupId>"
        "<artifactId>sandbox</artifactId><version>1</version><packaging>pom</packaging><dependencies>"
        + "".join(dependency.format(*artifact.split(":")) for artifact in artifacts)
        + "</dependencies></project>"
    )


def _quote_rabbitmq_paths(prefix: Path) -> None:
    for name, changes in RABBITMQ_QUOTING.items():
        script = prefix / "lib/rabbitmq/sbin" / name
        text = script.read_text()
        for old, new in changes.items():
            text = text.replace(old.replace("{prefix}", str(prefix)), new.replace("{prefix}", str(prefix)))
        write_private(script, text, 0o755)
