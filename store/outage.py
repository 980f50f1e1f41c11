"""A server that is down is waited for. Whatever is run this way must be safe to run again."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from ..schema.errors import PostbellError
from ..telemetry.health import Health
from ..telemetry.logs import log

T = TypeVar("T")
_LOG_EVERY = 10.0


class Unreachable(PostbellError):
    """A server did not answer, or asked us to try again."""

    def __init__(self, server: str, cause: str) -> None:
        self.server = server
        self.cause = re.sub(r"://[^/\s]*@", "://", cause.strip().partition("\n")[0])
        super().__init__(f"{server} is not available: {self.cause}")


class Stopped(Exception):
    """The process is stopping, so it no longer waits for a server."""


@contextmanager
def reaching(server: str, *transient: type[Exception]) -> Iterator[None]:
    """Translate a driver's passing errors into Unreachable."""
    passing: tuple[type[Exception], ...] = (*transient, OSError)
    try:
        yield
    except passing as error:
        raise Unreachable(server, str(error) or type(error).__name__) from error
    except asyncio.CancelledError:
        # The Kafka and AMQP clients do this when a connection goes. It would end our task silently.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Unreachable(server, "the connection was lost") from None


class Patience:
    """Waits out outages: without end in a role, and for `limit` seconds in a command."""

    def __init__(self, health: Health, limit: float | None = None) -> None:
        self._health = health
        self.stopping = asyncio.Event()
        self._limit = limit
        self._logged_at: dict[str, float] = {}

    async def __call__(
        self, work: Callable[[], Awaitable[T]], *, even_if_stopping: bool = False, endless: bool = False
    ) -> T:
        """One try should be brief, and liveness watches it, unless it is an `endless` loop."""
        started, delay, awaited = time.monotonic(), 0.05, None
        while True:
            try:
                with nullcontext() if endless else self._health.watching():
                    result = await work()
            except Unreachable as error:
                if self._limit is not None and time.monotonic() - started > self._limit:
                    raise
                if self.stopping.is_set() and not even_if_stopping:
                    raise Stopped from error
                awaited = error.server
                self._report(error)
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, 2.0)
            else:
                if awaited and self._logged_at.pop(awaited, None):
                    log.info("server_is_back", server=awaited)
                return result

    async def rest(self, seconds: float) -> None:
        """Sleep, but no longer than until the process is told to stop."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopping.wait(), seconds)

    def _report(self, error: Unreachable) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(error.server, -_LOG_EVERY) >= _LOG_EVERY:
            self._logged_at[error.server] = now
            log.warning("waiting_for_server", server=error.server, cause=error.cause)


async def until_stopped(work: Awaitable[object]) -> None:
    """For a task whose giving up on a server must not cancel its siblings, which may be finishing calls."""
    with suppress(Stopped):
        await work


_CLOSING: set[object] = set()


async def close_quietly(closing: Awaitable[object]) -> None:
    """Close a client whose server may be gone: errors are dropped, and a slow close goes on by itself."""
    task = asyncio.gather(closing, return_exceptions=True)
    _CLOSING.add(task)
    task.add_done_callback(_CLOSING.discard)
    await asyncio.wait([task], timeout=3)
