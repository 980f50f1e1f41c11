"""Liveness and readiness, and the port that serves them with the metrics."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

LOOP_STUCK_AFTER = 15.0
WORK_STUCK_AFTER = 300.0


class Health:
    """Waiting for a server makes a process unready but not dead: restarting it would not help."""

    def __init__(self) -> None:
        self.unready: str | None = "starting"
        self._beat_at = time.monotonic()
        self._work_started: dict[object, float] = {}

    def beat(self) -> None:
        self._beat_at = time.monotonic()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around one step of a role's loop, which should end or fail soon."""
        step = object()
        self._work_started[step] = time.monotonic()
        try:
            yield
        finally:
            del self._work_started[step]

    def not_live(self) -> str | None:
        now = time.monotonic()
        if now - self._beat_at > LOOP_STUCK_AFTER:
            return "the event loop is stuck"
        if now - min(self._work_started.copy().values(), default=now) > WORK_STUCK_AFTER:
            return "a step of a role's loop is stuck"
        return None

    def not_ready(self) -> str | None:
        return self.not_live() or self.unready


@contextmanager
def serving(health: Health, host: str, port: int) -> Iterator[None]:
    """Serve from a thread, which can still say so when the event loop is stuck."""
    checks = {"/health/live": health.not_live, "/health/ready": health.not_ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(200, generate_latest(), CONTENT_TYPE_LATEST)
            elif path in checks:
                trouble = checks[path]()
                self._answer(503 if trouble else 200, (trouble or "ok").encode(), "text/plain")
            else:
                self._answer(404, b"not found", "text/plain")

        def _answer(self, status: int, body: bytes, content_type: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
