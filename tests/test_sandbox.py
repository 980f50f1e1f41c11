"""The sandbox's servers. The tests share one sandbox, and each leaves it running."""

import asyncio
import json
import os
import socket
import ssl
import stat
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import aio_pika
import aiohttp
import psutil
import psycopg
import pytest
import redis
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from typer.testing import CliRunner

from postbell.cli.sandbox import app
from postbell.sandbox import install, processes
from postbell.sandbox.sandbox import Sandbox, SandboxError


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    own = Sandbox(tmp_path_factory.mktemp("sandbox") / "with a space")
    yield own
    own.down()


@pytest.fixture(scope="module")
def variables(own):
    return own.up()


@pytest.fixture
def apache(variables):
    if variables["SANDBOX_KAFKA"] != "apache":
        pytest.skip("Apache Kafka could not be downloaded")
    return variables["POSTBELL_KAFKA_URL"]


@pytest.fixture
def no_kafka_download(monkeypatch):
    def fail(cache):
        raise SandboxError("the download failed")

    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(install.Cache, "kafka", fail)


def state_of(sandbox):
    return json.loads((sandbox.directory / "sandbox.json").read_text())


def pids(sandbox):
    return {name: process["pid"] for name, process in state_of(sandbox)["processes"].items()}


def working_in(*folders):
    """Live processes, found by their directory so that one the sandbox lost track of shows too."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(folders):
                found.append(process)
    return found


def folders_of(sandbox):
    state = state_of(sandbox)
    return state["home"], state["postgres_home"]


async def produce(url, topic, value, **options):
    async with AIOKafkaProducer(bootstrap_servers=url, **options) as producer:
        return await producer.send_and_wait(topic, value, partition=0)


async def first_record(url, topic, **options):
    options |= {"group_id": uuid.uuid4().hex, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, bootstrap_servers=url, **options) as consumer:
        record = await asyncio.wait_for(consumer.getone(), 60)
        await consumer.commit()
        return record


def test_every_server_listens_on_loopback_only(own, variables):
    listening = set()
    for process in working_in(*folders_of(own)):
        with suppress(psutil.NoSuchProcess):
            listening |= {c.laddr for c in process.net_connections() if not c.raddr}
    assert {address.ip for address in listening} <= {"127.0.0.1", "::1"}
    ports = state_of(own)["ports"]
    names = ("postgres", "redis", "amqp", "erlang", "epmd", "kafka", "simulators", "apns", "smtp")
    expected = {ports[name] for name in names}
    assert expected <= {address.port for address in listening}


def test_up_twice_changes_nothing(own, variables):
    before = pids(own)
    assert Sandbox(own.directory).up() == variables
    assert pids(own) == before


def test_env_file_is_private_and_a_shell_can_source_it(own, variables):
    assert stat.S_IMODE(own.env_file.stat().st_mode) == 0o600
    shown = subprocess.check_output(["sh", "-c", 'set -a; . "$0"; env', own.env_file], env={}, text=True)
    assert {f"{key}={value}" for key, value in variables.items()} <= set(shown.splitlines())


def test_postgres_is_durable_and_its_user_a_superuser(variables):
    expected = {"fsync": "on", "synchronous_commit": "on", "server_encoding": "UTF8", "is_superuser": "on"}
    with psycopg.connect(variables["POSTBELL_DATABASE_URL"]) as connection:
        assert {name: connection.execute(f"SHOW {name}").fetchone()[0] for name in expected} == expected


async def test_servers_refuse_a_wrong_password(variables):
    def wrong(key):
        return variables[key].replace(urlsplit(variables[key]).password, "wrong")

    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(wrong("POSTBELL_DATABASE_URL"))
    with pytest.raises(redis.AuthenticationError), redis.from_url(wrong("POSTBELL_REDIS_URL")) as client:
        client.ping()
    with pytest.raises(aio_pika.exceptions.AMQPError, match="ACCESS_REFUSED"):
        await aio_pika.connect(wrong("POSTBELL_AMQP_URL"))


async def test_tls_urls_verify_against_the_sandbox_authority(variables):
    with psycopg.connect(variables["SANDBOX_DATABASE_TLS_URL"]) as connection:
        assert connection.pgconn.ssl_in_use
    with redis.from_url(variables["SANDBOX_REDIS_TLS_URL"]) as client:
        assert client.ping()
    async with await aio_pika.connect(variables["SANDBOX_AMQP_TLS_URL"]) as broker:
        assert not (await broker.channel()).is_closed
    with pytest.raises(aio_pika.exceptions.AMQPError, match="CERTIFICATE_VERIFY_FAILED"):
        await aio_pika.connect(variables["SANDBOX_AMQP_TLS_URL"].partition("?")[0])


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
@pytest.mark.parametrize(
    ("protocol", "key"),
    [("SASL_PLAINTEXT", "SANDBOX_KAFKA_SASL_URL"), ("SASL_SSL", "SANDBOX_KAFKA_SASL_TLS_URL")],
)
async def test_kafka_admits_only_its_user_over_sasl(variables, apache, protocol, key, mechanism):
    context = ssl.create_default_context(cafile=variables["SANDBOX_CA_FILE"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    options = {
        "security_protocol": protocol,
        "ssl_context": context,
        "sasl_mechanism": mechanism,
        "sasl_plain_username": variables["SANDBOX_KAFKA_USERNAME"],
    }
    password = variables["SANDBOX_KAFKA_PASSWORD"]
    assert (await produce(variables[key], "sasl", b"x", sasl_plain_password=password, **options)).offset >= 0
    refused = AIOKafkaProducer(bootstrap_servers=variables[key], sasl_plain_password="wrong", **options)
    with pytest.raises(KafkaError):
        await refused.start()
    await refused.stop()


async def test_kafka_hides_aborted_transactions_and_finds_offsets_by_time(apache):
    admin = AIOKafkaAdminClient(bootstrap_servers=apache)
    await admin.start()
    created = await admin.create_topics([NewTopic("orders", 1, 1)])
    await admin.close()
    assert created.topic_errors == [("orders", 0, None)]
    async with AIOKafkaProducer(bootstrap_servers=apache, transactional_id="test") as producer:
        await producer.begin_transaction()
        await producer.send_and_wait("orders", b"aborted")
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send_and_wait("orders", b"committed")
    assert (await first_record(apache, "orders", isolation_level="read_committed")).value == b"committed"
    async with AIOKafkaConsumer(bootstrap_servers=apache) as consumer:
        partition = TopicPartition("orders", 0)
        assert (await consumer.offsets_for_times({partition: 0}))[partition].offset == 0


async def test_kafka_takes_records_of_up_to_four_megabytes(apache):
    assert (await produce(apache, "large", bytes(4_000_000), max_request_size=8_000_000)).offset == 0
    with pytest.raises(MessageSizeTooLargeError):
        await produce(apache, "large", bytes(5_000_000), max_request_size=8_000_000)


async def test_killed_servers_come_back_on_their_ports_with_their_data(own, variables, apache):
    with psycopg.connect(variables["POSTBELL_DATABASE_URL"]) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 'row' AS value")
    with redis.from_url(variables["POSTBELL_REDIS_URL"]) as client:
        client.set("kept", "key")
    async with await aio_pika.connect(variables["POSTBELL_AMQP_URL"]) as broker:
        channel = await broker.channel()
        await channel.declare_queue("kept", durable=True)
        await channel.default_exchange.publish(aio_pika.Message(b"message", delivery_mode=2), "kept")
    await produce(apache, "kept", b"record")

    for name in ("postgres", "redis", "rabbitmq", "kafka", "simulators"):
        own.kill(name)
    assert [process.pid for process in working_in(*folders_of(own))] == [pids(own)["epmd"]]
    own.start("postgres")
    restarted = pids(own)["postgres"]
    assert own.up() == variables
    assert pids(own)["postgres"] == restarted

    with psycopg.connect(variables["POSTBELL_DATABASE_URL"]) as connection:
        assert connection.execute("SELECT value FROM kept").fetchall() == [("row",)]
    with redis.from_url(variables["POSTBELL_REDIS_URL"]) as client:
        assert client.get("kept") == b"key"
    async with await aio_pika.connect(variables["POSTBELL_AMQP_URL"]) as broker:
        queue = await (await broker.channel()).get_queue("kept")
        assert (await queue.get(no_ack=True)).body == b"message"
    assert (await first_record(apache, "kept")).value == b"record"
    async with aiohttp.request("GET", f"{variables['SIMULATOR_URL']}/_sim/health") as response:
        assert response.status == 200


def test_a_failed_start_names_the_log_and_stops_only_what_it_started(own, variables):
    home = Path(state_of(own)["home"])
    config = home / "redis/redis.conf"
    good = config.read_text()
    own.kill("redis")
    own.kill("simulators")
    config.write_text("no-such-setting 1\n")
    try:
        with pytest.raises(SandboxError, match=r"Redis exited.*redis\.log"):
            own.up()
        assert "no-such-setting" in (home / "redis.log").read_text()
        assert not working_in(str(home / "simulators"))
        assert working_in(str(home / "rabbitmq"))
    finally:
        config.write_text(good)
        own.up()


def test_a_port_that_was_taken_meanwhile_is_named(own, variables):
    port = urlsplit(variables["POSTBELL_REDIS_URL"]).port
    own.kill("redis")
    with socket.create_server(("127.0.0.1", port)), pytest.raises(SandboxError, match=f"{port} is in use"):
        own.start("redis")
    own.start("redis")


def test_programs_reach_this_sandbox(own, variables):
    dump = subprocess.check_output([own.program("pg_dump"), variables["POSTBELL_DATABASE_URL"]], text=True)
    assert "dump complete" in dump
    assert "postbell" in subprocess.check_output([own.program("rabbitmqctl"), "list_users"], text=True)
    with pytest.raises(SandboxError, match="no program"):
        own.program("nothing")
    with pytest.raises(SandboxError, match="No server"):
        own.kill("nothing")


async def test_a_sandbox_without_apache_kafka_says_so_works_and_leaves_nothing(tmp_path, no_kafka_download):
    (tmp_path / "notes.txt").write_text("not the sandbox's")
    lines = []
    sandbox = Sandbox(tmp_path, lines.append)
    try:
        variables = sandbox.up()
        folders = folders_of(sandbox)
        assert variables["SANDBOX_KAFKA"] == "mock"
        assert "Using a memory-only broker in place of Apache Kafka: the download failed" in lines
        sandbox.kill("kafka")
        sandbox.start("kafka")
        await produce(variables["POSTBELL_KAFKA_URL"], "events", b"record")
        assert (await first_record(variables["POSTBELL_KAFKA_URL"], "events")).value == b"record"
        with pytest.raises(SandboxError, match="Apache Kafka is required"):
            sandbox.up(require_apache_kafka=True)
        assert len(working_in(*folders)) >= 6
    finally:
        sandbox.down()
    assert not working_in(*folders)
    assert not any(map(os.path.exists, folders))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_ci_refuses_the_stand_in_broker_in_one_line(tmp_path, no_kafka_download, variables):
    result = CliRunner().invoke(app, ["up", "--dir", str(tmp_path)], env={"CI": "true"})
    assert (result.exit_code, result.stderr) == (1, "Apache Kafka is required, but the download failed\n")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    result = CliRunner().invoke(app, ["up", "--dir", str(tmp_path)])
    assert result.exit_code == 1
    assert "[sandbox]" in result.stderr


def test_down_without_a_sandbox_touches_nothing(tmp_path):
    (tmp_path / "env").write_text("MINE=1\n")
    Sandbox(tmp_path).down()
    Sandbox(tmp_path / "absent").down()
    assert [path.name for path in tmp_path.iterdir()] == ["env"]


def test_up_does_not_overwrite_another_env_file(tmp_path):
    (tmp_path / "env").write_text("MINE=1\n")
    with pytest.raises(SandboxError, match="choose another directory"):
        Sandbox(tmp_path).up()
    assert (tmp_path / "env").read_text() == "MINE=1\n"


def test_a_reused_pid_is_not_signalled(tmp_path):
    command = processes.Command([sys.executable, "-c", "import signal; signal.pause()"], tmp_path)
    started = processes.spawn(command, tmp_path / "log")
    try:
        processes.Started(started.pid, started.created - 1).stop()
        assert started.find() is not None
    finally:
        started.stop()
    assert started.find() is None


def test_an_interrupted_install_is_done_again_and_a_whole_one_is_not(tmp_path, monkeypatch):
    attempts = []

    def download(cache, command, target, scratch):
        attempts.append(target)
        target.mkdir()  # fails if the last attempt's files were left
        if len(attempts) == 1:
            raise KeyboardInterrupt

    monkeypatch.setenv("POSTBELL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(install, "is_root", lambda: False)
    monkeypatch.setattr(install.Cache, "_download", download)
    cache = install.Cache(lambda line: None)
    with pytest.raises(KeyboardInterrupt):
        cache.postgres()
    assert [cache.postgres(), cache.postgres()] == attempts
