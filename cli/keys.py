"""`postbell keys`: who may call the HTTP API."""

from typing import Annotated

import typer

from .session import DEFAULT_CONFIG, Config, run

app = typer.Typer(help="Keys for the HTTP API.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who uses it. The trail names it as the origin of changes.")],
    scope: Annotated[
        list[str] | None, typer.Option(help="May be repeated. Leave it out to list them.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from ..operations.keys import create_key

    scopes = [one for given in scope or () for one in given.split(",")]
    typer.echo(run(config, lambda runtime: create_key(runtime.database, name, scopes)))


@app.command("list")
def list_(config: Config = DEFAULT_CONFIG) -> None:
    """Show every key's name and scopes."""
    from ..operations.keys import list_keys
    from . import display

    display.table("Keys", run(config, lambda runtime: list_keys(runtime.database)))


@app.command()
def revoke(name: str, config: Config = DEFAULT_CONFIG) -> None:
    """Stop a key from working, within a second."""
    from ..operations.keys import revoke_key

    run(config, lambda runtime: revoke_key(runtime.database, name))
    typer.echo(f"Revoked {name}.")
