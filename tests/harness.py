"""A project with a database and a namespace of its own on the sandbox's servers. Benchmarks use it too."""

import asyncio
import copy
import inspect
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import aiohttp
import psycopg
import redis
import yaml
from psycopg.rows import dict_row

from postbell.cli.serve import Roles, run_roles
from postbell.cli.session import load
from postbell.config.environment import read_environment
from postbell.config.starter import STARTER
from postbell.operations.imports import import_recipients
from postbell.operations.keys import SCOPES, create_key
from postbell.operations.migrate import migrate
from postbell.operations.preferences import Preferences, change_preferences
from postbell.schema.recipient import Recipient
from postbell.store import trail
from postbell.store.broker import lanes_of
from postbell.store.kafka import Outgoing
from postbell.store.recipients import save_recipients
from postbell.store.runtime import Runtime

POSTBELL = Path(sys.executable).with_name("postbell")
SHARED = Path(__file__).parents[2] / "shared"
EVERY_ROLE = Roles(router=True, worker=True, scheduler=True)


async def eventually(condition, within=45):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + within
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"not within {within} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.03)


def iso(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


def note(event_id, user="1001", kind="note", **data):
    """An event for a rule that `Shop.add_rule` makes."""
    return {"id": event_id, "type": kind, "user_id": user, "data": {"title": event_id} | data}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return copy.deepcopy(changes)
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def shipped(event_id, user="1001", **fields):
    """An event that gives one email under the starter project's rules."""
    order = {"id": event_id, "type": "order.shipped", "user_id": user, "data": {"order_id": event_id}}
    return order | {"channels": ["email"]} | fields


class Simulator:
    def __init__(self, url):
        self.session = aiohttp.ClientSession(url, raise_for_status=True)

    async def reset(self):
        await self.heal()
        await self.session.delete("/_sim/requests")

    async def heal(self):
        await self.session.delete("/_sim/behaviour")

    async def behave(self, provider, **behaviour):
        await self.session.put(f"/_sim/behaviour/{provider}", json=behaviour)

    async def calls(self, provider=None):
        async with self.session.get(
            "/_sim/requests", params={"provider": provider} if provider else {}
        ) as reply:
            return await reply.json()

    async def accepted(self, provider=None):
        return [call for call in await self.calls(provider) if call["accepted"]]

    async def count(self, provider, kind="requests"):
        async with self.session.get("/_sim/counts") as reply:
            return (await reply.json()).get(provider, {}).get(kind, 0)

    async def reaches(self, provider, number, kind="requests"):
        async def reached():
            return await self.count(provider, kind) >= number

        await eventually(reached, within=120)


class Client:
    def __init__(self, url, key=None):
        self.session = aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {key}"} if key else {})

    async def __call__(self, route, body=None, *, expect=200, headers=None):
        """Call "METHOD /path", check the status, and return the JSON."""
        content = {"data": body} if isinstance(body, bytes) else {"json": body}
        async with self.session.request(*route.split(), headers=headers, **content) as reply:
            assert reply.status == expect, await reply.text()
            assert reply.content_type == ("application/problem+json" if expect >= 400 else "application/json")
            return await reply.json()

    async def answers(self, path, status=200):
        with suppress(aiohttp.ClientConnectionError):
            async with self.session.get(path) as reply:
                return reply.status == status
        return False


class Shop:
    """The starter project. Change its files, then `open` it, then `start` roles here or `spawn` them."""

    def __init__(self, servers, directory):
        self.namespace = f"t{uuid.uuid4().hex[:10]}"
        self.topic = f"{self.namespace}.events"
        self.directory = directory
        self.config = directory / "postbell.yaml"
        self._admin_url = servers["POSTBELL_DATABASE_URL"]
        self.env = servers | {
            "POSTBELL_DATABASE_URL": f"{self._admin_url.rpartition('/')[0]}/{self.namespace}",
            "POSTBELL_CONFIG": str(self.config),
        }
        shutil.copytree(STARTER, directory, dirs_exist_ok=True)
        self.settings = yaml.safe_load(self.config.read_text())
        self.configure(
            namespace=self.namespace, sources=[{"topic": self.topic}], router={"intake_partitions": 2}
        )
        # Most tests should neither depend on the hour nor wait for a profile.
        self.configure(priorities={"marketing": {"quiet_hours": "off"}}, profile_wait="0s")
        self.processes = []
        self._runtimes = []
        self._running = []
        self._clients = []

    async def __aenter__(self):
        with psycopg.connect(self._admin_url, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {self.namespace}")
        self.simulator = Simulator(self.env["SIMULATOR_URL"])
        await self.simulator.reset()
        self._connection = None
        return self

    async def __aexit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        try:
            await self.stop()
        finally:
            for client in (self.simulator, *self._clients):
                await client.session.close()
            if self._runtimes:
                await self.delete_queues(*lanes_of(self._runtimes[0].project))
            for runtime in self._runtimes:
                await runtime.__aexit__()
            self.reconnect()
            with psycopg.connect(self._admin_url, autocommit=True) as admin:
                admin.execute(f"DROP DATABASE {self.namespace} WITH (FORCE)")

    # Files

    def configure(self, **changes):
        self.settings = merged(self.settings, changes)
        self.write("postbell.yaml", yaml.safe_dump(self.settings, sort_keys=False))

    def add_rule(self, name, event, **keys):
        rule = {"name": name, "event": event, "channels": ["email"], "template": "sale"} | keys
        self.configure(rules=[*self.settings["rules"], rule])

    def change_rule(self, name, /, **keys):
        self.configure(
            rules=[rule | keys if rule["name"] == name else rule for rule in self.settings["rules"]]
        )

    def template(self, name, **channels):
        self.write(f"templates/{name}.yaml", yaml.safe_dump(channels))

    def write(self, name, content):
        path, draft = self.directory / name, self.directory / ".draft"
        draft.write_bytes(content if isinstance(content, bytes) else content.encode())
        return draft.replace(path)

    # Roles

    def new_runtime(self, **env):
        with patch.dict(os.environ, self.env | env):
            self._runtimes.append(Runtime(load(self.config), read_environment(), patience=60))
        return self._runtimes[-1]

    async def open(self, partitions=2):
        self.runtime = self.new_runtime()
        await self.runtime.kafka.create_topics([self.topic], partitions)
        await migrate(self.runtime)
        await import_recipients(self.runtime, STARTER / "recipients.csv")

    async def start(self, roles=EVERY_ROLE, **env):
        """Run roles in this process, with the files as they are now."""
        if not hasattr(self, "runtime"):
            await self.open()
        runtime = self.new_runtime(**env)
        self._running.append((runtime, asyncio.create_task(run_roles(runtime, roles))))
        return runtime

    async def stop(self):
        running, self._running = self._running, []
        for runtime, _ in running:
            runtime.stopping.set()
        await asyncio.wait_for(asyncio.gather(*(task for _, task in running)), 30)

    async def serve_api(self, *scopes, port=None):
        """Start the API here, and return a client with a key of these scopes, or of all."""
        port = port or free_port()
        await self.start(Roles(api=("127.0.0.1", port)))
        self.api_url = f"http://127.0.0.1:{port}"
        self.api_key = await create_key(
            self.runtime.database, f"key-{len(self._clients)}", scopes or list(SCOPES)
        )
        client = self.client(self.api_key)
        await eventually(lambda: client.answers("/openapi.json"))
        return client

    def client(self, key):
        self._clients.append(Client(self.api_url, key))
        return self._clients[-1]

    async def reloaded(self):
        """Wait until every running role has the files as they are now."""
        await eventually(
            lambda: all(one.project.stamp == one.project.current_stamp() for one, _ in self._running)
        )

    def spawn(self, *arguments, program=(POSTBELL,), **env):
        """Run a role as a process, logging to `process.log`."""
        log = self.directory / f"{arguments[0]}-{len(self.processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*program, *arguments],
                env=os.environ | self.env | env,
                stdout=output,
                stderr=output,
                cwd=self.directory,
            )
        process.log = log
        self.processes.append(process)
        return process

    async def terminate(self, process):
        process.send_signal(signal.SIGTERM)
        await eventually(lambda: process.poll() is not None)
        return process.returncode

    async def cli(self, *arguments, fails=False, **env):
        """Run a command, and return what it printed."""
        done = await asyncio.to_thread(
            subprocess.run,
            [POSTBELL, *map(str, arguments)],
            env=os.environ | self.env | {"COLUMNS": "200"} | env,
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=120,
        )
        output = done.stdout + done.stderr
        assert (done.returncode != 0) == fails, output
        assert "Traceback" not in output
        return output

    # Input

    async def add_people(self, count):
        """Recipients u0, u1, ... with addresses u0@example.com, ..."""
        people = [Recipient(id=f"u{n}", name=f"User {n}", email=f"u{n}@example.com") for n in range(count)]
        for start in range(0, count, 10_000):
            await save_recipients(self.runtime.database, people[start : start + 10_000])

    async def emit(self, *events, topic=None, headers=(), through=None):
        """Write events, or raw bytes, to Kafka, keyed by user as an upstream would."""
        records = [
            Outgoing(topic or self.topic, b"raw", event, headers)
            if isinstance(event, bytes)
            else Outgoing(
                topic or self.topic, str(event.get("user_id")).encode(), json.dumps(event).encode(), headers
            )
            for event in events
        ]
        runtime = through or self.runtime
        for start in range(0, len(records), 10_000):
            await runtime.patiently(
                lambda start=start: runtime.kafka.produce(records[start : start + 10_000])
            )

    async def emit_at(self, moment, event):
        producer = await self.runtime.kafka.connect_producer()
        await producer.send_and_wait(self.topic, json.dumps(event).encode(), timestamp_ms=int(moment * 1000))

    async def queue_without_workers(self, *events):
        """Route the events, stop the router, and return their notifications."""
        await self.start(Roles(router=True))
        await self.emit(*events)
        await self.routed(len(events))
        await self.stop()
        ids = [str(row["notification_id"]) for row in self.notifications()]
        return [stored.notification for stored in await trail.load(self.runtime.database, ids)]

    async def delete_queues(self, *lanes):
        async with await self._runtimes[0].broker.connect() as connection:
            channel = await connection.channel()
            for lane in lanes:
                await channel.queue_delete(f"{self.settings['namespace']}.{lane[0]}.{lane[1]}")

    async def empty_redis(self):
        with redis.Redis.from_url(self.env["POSTBELL_REDIS_URL"]) as client:
            client.flushdb()

    # The trail

    def reconnect(self):
        if self._connection:
            self._connection.close()

    @contextmanager
    def reading(self, database_url):
        """Meanwhile the trail is read from another database."""
        self.reconnect()
        with patch.dict(self.env, POSTBELL_DATABASE_URL=database_url):
            yield
        self.reconnect()

    async def auditor_url(self):
        """Of a new role, made as the manual says."""
        name = f"{self.namespace}_auditor"
        password = re.search(r"^[0-9a-f]{48}$", await self.cli("audit", "role", name), re.MULTILINE)[0]
        return f"postgresql://{name}:{password}@{self.env['POSTBELL_DATABASE_URL'].partition('@')[2]}"

    def sql(self, query, *parameters):
        if not self._connection or self._connection.closed:
            self._connection = psycopg.connect(
                self.env["POSTBELL_DATABASE_URL"], autocommit=True, row_factory=dict_row
            )
        cursor = self._connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description is not None else None

    def count(self, where="true", view="notifications"):
        return self.sql(f"SELECT count(*) FROM audit.{view} WHERE {where}")[0]["count"]

    def notifications(self):
        """All but the channels that an event itself left out."""
        return self.sql(
            "SELECT * FROM audit.notifications"
            " WHERE concat(reason, detail) NOT LIKE '%channel_not_requested%'"
            " ORDER BY event_source_id, recipient_id, channel"
        )

    def fates(self):
        """(event, channel, state, reason) of each notification."""
        return [
            (row["event_source_id"], row["channel"], row["delivery_state"], row["reason"])
            for row in self.notifications()
        ]

    def attempts(self):
        return [row["outcome"] for row in self.sql("SELECT outcome FROM audit.attempts ORDER BY called_at")]

    def fire_timers(self, kind):
        """Let the time come. Whatever is still too early will be found so, and wait again."""
        self.sql("UPDATE postbell.timers SET due_at = now() WHERE kind = %s", kind)

    async def waiting(self, reason, number):
        await eventually(
            lambda: self.count(f"delivery_state = 'scheduled' AND reason = '{reason}'") == number
        )

    async def choose(self, recipient_id, **preferences):
        await change_preferences(
            self.runtime, recipient_id, Preferences(**preferences), "test", replace=False
        )

    async def routed(self, events, within=45):
        await eventually(lambda: self.count(view="events") >= events, within)

    async def settled(self, events, within=45):
        """Wait until that many events are in the trail and nothing is unfinished."""
        await self.routed(events, within)
        await eventually(
            lambda: not self.count("delivery_state IN ('scheduled', 'queued', 'retrying')"), within
        )
        return self.fates()
