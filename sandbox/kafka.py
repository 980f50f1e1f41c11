"""Apache Kafka as one KRaft node, and the memory-only broker that stands in where it cannot be had."""

import os
import struct
import sys
import uuid

from .files import write_private
from .processes import Command
from .servers import Server
from .state import USER

SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
FIND_COORDINATOR = 10
GROUP, TRANSACTION = 0, 1

# The quick compiler and the serial collector cost least on a few shared cores.
JVM_OPTIONS = ("-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")

LOGGING = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
"""


class Kafka(Server):
    name = "kafka"
    title = "Apache Kafka"
    ports = ("kafka", "kafka_sasl", "kafka_sasl_tls", "kafka_controller")

    def prepare(self) -> None:
        super().prepare()
        write_private(self.home / "log4j2.properties", LOGGING)
        write_private(
            self.home / "kafka.properties", "".join(f"{k}={v}\n" for k, v in self._settings().items())
        )
        options = ["--config", "kafka.properties", "--cluster-id", uuid.uuid4().hex[:21] + "A"]
        for mechanism in SCRAM:
            options += ["--add-scram", f"{mechanism}=[name={USER},password={self.state.secrets.kafka}]"]
        self.run(self._java("kafka.tools.StorageTool", "format", *options))

    def command(self) -> Command:
        return self._java("kafka.Kafka", "kafka.properties")

    def answers(self) -> bool:
        # Asking for the coordinators also creates their topics, which the first client would wait for.
        found = [self._has_coordinator(kind) for kind in (GROUP, TRANSACTION)]
        return all(found)

    def env(self) -> dict[str, str]:
        return {
            "POSTBELL_KAFKA_URL": self.address("kafka"),
            "SANDBOX_KAFKA": "apache",
            "SANDBOX_KAFKA_SASL_URL": self.address("kafka_sasl"),
            "SANDBOX_KAFKA_SASL_TLS_URL": self.address("kafka_sasl_tls"),
            "SANDBOX_KAFKA_USERNAME": USER,
            "SANDBOX_KAFKA_PASSWORD": self.state.secrets.kafka,
        }

    def _has_coordinator(self, kind: int) -> bool:
        # Spoken by hand, since a client library would log every refused attempt.
        request = struct.pack(">hhihh1sb", FIND_COORDINATOR, 1, 0, 0, 1, b"x", kind)
        with self.connect("kafka") as connection, connection.makefile("rb") as replies:
            connection.sendall(len(request).to_bytes(4) + request)
            reply = replies.read(int.from_bytes(replies.read(4)))
        return reply[8:10] == b"\0\0"  # the error code, after the correlation id and throttle time

    def _java(self, *arguments: str) -> Command:
        java = self.brokers / "lib/jvm/bin/java"
        options = [
            "-Djava.net.preferIPv4Stack=true",
            "-Djava.io.tmpdir=.",  # the codecs unpack libraries there, and a killed JVM leaves them
            "-Dlog4j2.configurationFile=log4j2.properties",
            "-cp",
            f"{self.state.kafka_jars}/*",
        ]
        return Command([java, *JVM_OPTIONS, *options, *arguments], self.home, {"LANG": "C.UTF-8"})

    def _settings(self) -> dict[str, object]:
        listeners = (
            f"PLAINTEXT://{self.address('kafka')},SASL_PLAINTEXT://{self.address('kafka_sasl')},"
            f"SASL_SSL://{self.address('kafka_sasl_tls')}"
        )
        settings: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": "data",
            "controller.quorum.voters": f"1@{self.address('kafka_controller')}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{self.address('kafka_controller')}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": f"../{self.key_and_certificate.name}",
            "num.partitions": 4,
            "auto.create.topics.enable": "true",
            "message.max.bytes": 4 * 1024 * 1024,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "offsets.topic.num.partitions": 2,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 2,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "num.network.threads": 2,
            "num.io.threads": 4,
            "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
            # A killed broker may not register again until its old session has run out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 5000,
        }
        security = "org.apache.kafka.common.security"
        plain = f'{security}.plain.PlainLoginModule required user_{USER}="{self.state.secrets.kafka}";'
        scram = f"{security}.scram.ScramLoginModule required;"
        for listener in ("sasl_plaintext", "sasl_ssl"):
            for mechanism, login in {"PLAIN": plain, **dict.fromkeys(SCRAM, scram)}.items():
                settings[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = login
        return settings


class MockKafka(Kafka):
    title = "Kafka (memory-only stand-in)"

    def prepare(self) -> None:
        self.home.mkdir()

    def command(self) -> Command:
        arguments = [sys.executable, "-m", f"{__package__}.mock_kafka", str(self.state.ports["kafka"])]
        return Command(arguments, self.home, dict(os.environ))

    def env(self) -> dict[str, str]:
        return {"POSTBELL_KAFKA_URL": self.address("kafka"), "SANDBOX_KAFKA": "mock"}
