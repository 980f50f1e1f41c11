"""RabbitMQ, and the Erlang port mapper through which its tools find it."""

import os
import secrets
import shlex
from pathlib import Path
from urllib.parse import quote

from .files import write_private
from .processes import Command
from .servers import Server
from .state import HOST, USER

TOOLS = ("rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-queues")

CONFIG = """\
[{{rabbit, [
  {{tcp_listeners, [{{"{host}", {port}}}]}},
  {{ssl_listeners, [{{"{host}", {tls_port}}}]}},
  {{ssl_options, [{{certfile, "{pem}"}}, {{keyfile, "{pem}"}}, {{verify, verify_none}}]}},
  {{default_user, <<"{user}">>}},
  {{default_pass, <<"{password}">>}}
]}}].
"""


class PortMapper(Server):
    """Erlang would start it as a daemon that nobody owns, so the sandbox runs it instead."""

    name = "epmd"
    title = "Erlang's port mapper"
    ports = ("epmd",)

    def command(self) -> Command:
        port = str(self.state.ports["epmd"])
        return Command([self.brokers / "bin/epmd", "-address", HOST, "-port", port], self.home)

    def answers(self) -> bool:
        with self.connect("epmd") as connection:
            connection.sendall(b"\x00\x01n")  # asks for the node names; the reply begins with the port
            return int.from_bytes(connection.recv(4)) == self.state.ports["epmd"]


class RabbitMQ(Server):
    name = "rabbitmq"
    title = "RabbitMQ"
    ports = ("amqp", "amqp_tls", "erlang")
    needs = PortMapper.name

    def prepare(self) -> None:
        super().prepare()
        config = CONFIG.format(
            host=HOST,
            port=self.state.ports["amqp"],
            tls_port=self.state.ports["amqp_tls"],
            pem=f"../{self.key_and_certificate.name}",  # Erlang's TLS fails on a path that is not ASCII
            user=USER,
            password=self.state.secrets.rabbitmq,
        )
        write_private(self.home / "advanced.config", config)
        write_private(self.home / "enabled_plugins", "[].\n")
        write_private(self.home / ".erlang.cookie", secrets.token_hex(20), 0o400)
        # The tools reach this node only with its environment, so each gets a wrapper.
        variables = [f"{key}={value}" for key, value in self._environment().items()]
        for tool in TOOLS:
            line = shlex.join(["env", *variables, str(self._script(tool))])
            write_private(self.home / tool, f'#!/bin/sh\nexec {line} "$@"\n', 0o700)

    def command(self) -> Command:
        env = self._environment() | {
            "RABBITMQ_ALLOW_INPUT": "1",  # makes the script exec the VM, so that the pid is the server's
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-noinput +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",  # the cores are shared with everything else
        }
        return Command([self._script("rabbitmq-server")], self.home, env)

    def answers(self) -> bool:
        # The listeners open last of all, after the queues have been recovered.
        self.connect("amqp_tls").close()
        with self.connect("amqp") as connection:
            connection.sendall(b"AMQP\x00\x00\x09\x01")
            return connection.recv(1) == b"\x01"

    def env(self) -> dict[str, str]:
        login = f"{USER}:{self.state.secrets.rabbitmq}"
        verify = f"cafile={quote(str(self.ca_file))}"
        return {
            "POSTBELL_AMQP_URL": f"amqp://{login}@{self.address('amqp')}/",
            "SANDBOX_AMQP_TLS_URL": f"amqps://{login}@{self.address('amqp_tls')}/?{verify}",
        }

    def _script(self, name: str) -> Path:
        return self.brokers / "lib/rabbitmq/sbin" / name

    def _environment(self) -> dict[str, str]:
        return {
            "PATH": f"{self.brokers / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self.state.ports["epmd"]),
            # These reach every Erlang VM, among them the tools and the helpers that the server starts.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "postbell@localhost",
            "RABBITMQ_DIST_PORT": str(self.state.ports["erlang"]),
            "RABBITMQ_CONFIG_FILE": str(self.home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.home / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.home / "data"),
            "RABBITMQ_LOG_BASE": str(self.home),
            "RABBITMQ_LOGS": "-",
        }
