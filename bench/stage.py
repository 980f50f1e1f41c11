"""What the benchmarks and drills share."""

import math
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import uvloop

from postbell.cli.process import raise_file_limit, relax_garbage_collector
from postbell.sandbox.sandbox import Sandbox
from postbell.telemetry.logs import configure_logs

T = TypeVar("T")


def on_sandbox(work: Callable[[dict[str, str], Path], Awaitable[T]]) -> T:
    """Run with the variables of throwaway servers, and a scratch directory."""
    configure_logs("warning")
    relax_garbage_collector()  # as the roles do, or a bare send loop would lose a third of its rate
    raise_file_limit()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are still taken down
    with tempfile.TemporaryDirectory(prefix="postbell-bench-") as directory:
        sandbox = Sandbox(Path(directory) / "sandbox", print)
        try:
            return uvloop.run(work(sandbox.up(require_apache_kafka=True), Path(directory)))
        finally:
            sandbox.down()


def percentile(values: list[float], rank: float) -> float:
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1] if values else math.inf
