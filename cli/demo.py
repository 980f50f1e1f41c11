"""`postbell demo`: the starter project, end to end, on throwaway local servers."""

import os
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from .sandbox import open_sandbox
from .session import parse_option, run

app = typer.Typer()


@app.command()
def demo(
    stay: Annotated[
        str | None, typer.Option("--for", help="How long the console stays up: 30m in a terminal, else 1m.")
    ] = None,
) -> None:
    """Start local servers, show where sample events went, and open the console on live traffic."""
    from ..config.starter import STARTER
    from ..config.units import parse_duration
    from .tour import heading, tour

    seconds = parse_option("--for", parse_duration, stay or ("30m" if sys.stdout.isatty() else "1m"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are still taken down
    with (
        tempfile.TemporaryDirectory(prefix="postbell-demo-") as directory,
        open_sandbox(Path(directory)) as sandbox,
    ):
        heading("Starting Kafka, RabbitMQ, PostgreSQL, Redis and the provider simulators")
        try:
            # The demo must never reach servers that the user's own variables name.
            for name in [
                name for name in os.environ if name.startswith("POSTBELL_") and name != "POSTBELL_CACHE_DIR"
            ]:
                del os.environ[name]
            os.environ.update(sandbox.up(), POSTBELL_LOG_LEVEL="warning")
            with socket.create_server(("127.0.0.1", 0)) as probe:
                os.environ["PUBLIC_URL"] = f"http://127.0.0.1:{probe.getsockname()[1]}"
            run(STARTER / "postbell.yaml", lambda runtime: tour(runtime, seconds), needs_tables=False)
        finally:
            sandbox.down()
    typer.echo("\nThe servers are stopped. To start a project of your own: postbell init my-project")
