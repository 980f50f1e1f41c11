"""`postbell demo`: the starter project, end to end, on throwaway local servers."""

import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import typer

from .sandbox import open_sandbox
from .session import run

app = typer.Typer()


@app.command()
def demo() -> None:
    """Start local servers, send sample events, and show where each one went."""
    from ..config.starter import STARTER
    from .tour import heading, tour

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
            run(STARTER / "postbell.yaml", tour, needs_tables=False)
        finally:
            sandbox.down()
    typer.echo("\nThe servers are stopped. To start a project of your own: postbell init my-project")
