"""RabbitMQ, and the Erlang port mapper through which its tools find it."""

import os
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
  {{cluster_nodes, {{[{peers}], disc}}}},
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
        nodes = [name for name in self.state.servers if name.startswith(RabbitMQ.name)]
        config = CONFIG.format(
            host=HOST,
            port=self.state.ports[self.ports[0]],
            tls_port=self.state.ports[self.ports[1]],
            peers=",".join(f"'{name}@localhost'" for name in nodes if len(nodes) > 1),
            pem=f"../{self.key_and_certificate.name}",  # Erlang's TLS fails on a path that is not ASCII
            user=USER,
            password=self.state.secrets.rabbitmq,
        )
        write_private(self.home / "advanced.config", config)
        write_private(self.home / "enabled_plugins", "[].\n")
        write_private(self.home / ".erlang.cookie", self.state.secrets.erlang_cookie, 0o400)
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
        self.connect(self.ports[1]).close()
        with self.connect(self.ports[0]) as connection:
            connection.sendall(b"AMQP\x00\x00\x09\x01")
            return connection.recv(1) == b"\x01"

    def env(self) -> dict[str, str]:
        login = f"{USER}:{self.state.secrets.rabbitmq}"
        verify = f"cafile={quote(str(self.ca_file))}"
        nodes = [node for node in (RabbitMQ, SecondNode, ThirdNode) if node.name in self.state.servers]
        return {
            "POSTBELL_AMQP_URL": " ".join(f"amqp://{login}@{self.address(node.ports[0])}/" for node in nodes),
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
            "RABBITMQ_NODENAME": f"{self.name}@localhost",
            "RABBITMQ_DIST_PORT": str(self.state.ports[self.ports[2]]),
            "RABBITMQ_CONFIG_FILE": str(self.home / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.home / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.home / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.data),
            "RABBITMQ_LOG_BASE": str(self.home),
            "RABBITMQ_LOGS": "-",
        }


class SecondNode(RabbitMQ):
    name = "rabbitmq2"
    title = "RabbitMQ's second node"
    ports = ("amqp2", "amqp_tls2", "erlang2")


class ThirdNode(RabbitMQ):
    name = "rabbitmq3"
    title = "RabbitMQ's third node"
    ports = ("amqp3", "amqp_tls3", "erlang3")
