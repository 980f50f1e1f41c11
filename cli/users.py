"""`postbell users`: who may sign in to the console."""

import secrets
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Annotated

import typer

from .session import DEFAULT_CONFIG, Config, actor, run

if TYPE_CHECKING:
    from ..store.runtime import Runtime

app = typer.Typer(help="Users of the console.", no_args_is_help=True)


class Role(StrEnum):
    VIEWER = auto()
    OPERATOR = auto()
    AUDITOR = auto()


@app.command("set")
def set_(
    name: str,
    role: Annotated[Role, typer.Option(case_sensitive=False)],
    ask: Annotated[bool, typer.Option("--ask", help="Ask for a password, rather than make one.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Add a user, or give one a new role and password. A password that is made is printed once."""
    from ..operations.users import save_user

    password = (
        typer.prompt("Password", hide_input=True, confirmation_prompt=True)
        if ask
        else secrets.token_urlsafe(18)
    )
    run(config, lambda runtime: save_user(runtime.database, name, role.value, password, actor()))  # type: ignore[arg-type]
    if not ask:
        typer.echo(password)


@app.command()
def link(name: str, config: Config = DEFAULT_CONFIG) -> None:
    """Print a link that signs a user in once, within 15 minutes."""
    from ..operations.users import make_link

    async def work(runtime: "Runtime") -> str:
        path = f"console/enter?token={await make_link(runtime.database, name)}"
        return runtime.project.link(path) or f"/{path}"

    typer.echo(run(config, work))


@app.command("list")
def list_(config: Config = DEFAULT_CONFIG) -> None:
    """Show every user's role."""
    from ..operations.users import list_users
    from . import display

    display.table("Users", run(config, lambda runtime: list_users(runtime.database)))


@app.command()
def remove(name: str, config: Config = DEFAULT_CONFIG) -> None:
    """Remove a user, and end their sessions."""
    from ..operations.users import remove_user

    run(config, lambda runtime: remove_user(runtime.database, name, actor()))
    typer.echo(f"Removed {name}.")
