"""`postbell sandbox`: local servers and provider simulators."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from ..sandbox.sandbox import Sandbox

app = typer.Typer(
    help="Run PostgreSQL, Redis, RabbitMQ, Kafka and provider simulators on this machine.",
    no_args_is_help=True,
)

Directory = Annotated[Path, typer.Option("--dir", help="Where the sandbox keeps its data and env file.")]


@app.command()
def up(directory: Directory = Path(".sandbox")) -> None:
    """Start whatever is not running, and write the addresses and credentials to DIR/env."""
    with open_sandbox(directory) as sandbox:
        sandbox.up()
    typer.echo(f"The sandbox is up. To use it: set -a; . {shlex.quote(str(sandbox.env_file))}; set +a")


@app.command()
def down(directory: Directory = Path(".sandbox")) -> None:
    """Stop the servers and delete their data."""
    with open_sandbox(directory) as sandbox:
        sandbox.down()
    typer.echo("The sandbox is down.")


@contextmanager
def open_sandbox(directory: Path) -> Iterator["Sandbox"]:
    from importlib.util import find_spec

    if not all(map(find_spec, ("confluent_kafka", "platformdirs", "psutil", "rattler"))):
        _fail("The sandbox needs its extra: in Postbell's source directory, run pip install '.[sandbox]'")

    from ..sandbox.sandbox import Sandbox, SandboxError

    try:
        yield Sandbox(directory, lambda line: typer.echo(line, err=True))
    except SandboxError as error:
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)
