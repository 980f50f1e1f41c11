"""The long-running commands: router, worker, scheduler, api, and all of them in one process."""

from typing import Annotated

import typer

from .session import DEFAULT_CONFIG, Config

app = typer.Typer()

Host = Annotated[str, typer.Option(help="The address on which the API listens.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port.")]


@app.command("run")
def run_all(host: Host = "127.0.0.1", port: Port = 8080, config: Config = DEFAULT_CONFIG) -> None:
    """Run every role in one process."""
    from .serve import Roles, serve

    serve(config, Roles(router=True, worker=True, scheduler=True, api=(host, port)))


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


@app.command()
def api(host: Host = "127.0.0.1", port: Port = 8080, config: Config = DEFAULT_CONFIG) -> None:
    """Serve the HTTP API and the console."""
    from .serve import Roles, serve

    serve(config, Roles(api=(host, port)))
