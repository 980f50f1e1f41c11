"""The long-running commands: router, worker, scheduler, and all of them in one process."""

from typing import Annotated

import typer

from .session import DEFAULT_CONFIG, Config

app = typer.Typer()


@app.command("run")
def run_all(config: Config = DEFAULT_CONFIG) -> None:
    """Run every role in one process."""
    from .serve import Roles, serve

    serve(config, Roles(router=True, worker=True, scheduler=True))


@app.command()
def router(config: Config = DEFAULT_CONFIG) -> None:
    """Read events from Kafka, decide, and queue notifications."""
    from .serve import Roles, serve

    serve(config, Roles(router=True))


@app.command()
def worker(
    channel: Annotated[list[str] | None, typer.Option(help="Only this channel. May be repeated.")] = None,
    lane: Annotated[list[str] | None, typer.Option(help="Only this lane. May be repeated.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Send queued notifications through the providers."""
    from .serve import Roles, serve

    serve(config, Roles(worker=True, channels=channel or [], lanes=lane or []))


@app.command()
def scheduler(config: Config = DEFAULT_CONFIG) -> None:
    """Fire retries and other timers, and do the housekeeping."""
    from .serve import Roles, serve

    serve(config, Roles(scheduler=True))
