"""Structured logs. A line may hold ids, states and reasons: never an address, content or a secret."""

import logging
import sys
import traceback
from pathlib import Path
from typing import Literal

import msgspec
import structlog
from structlog.typing import FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()

# These print URLs, payloads or a line for every reconnect. Postbell reports their failures itself.
_SILENCED = ("aio_pika", "aiokafka", "aiormq", "psycopg", "python_http_client", "twilio")


def configure_logs(level: str = "info", style: Literal["auto", "json", "text"] = "auto") -> None:
    """Write to standard error: JSON lines, or text for a person at a terminal."""
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
            if as_text
            else lambda _logger, _level, line: msgspec.json.encode(line, enc_hook=str).decode(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def locate(error: BaseException) -> str:
    """An error's class and where it was raised. Its message is left out: it may quote users' data."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


class _Forward(logging.Handler):
    """Passes on what other libraries log, without the arguments, which may be users' data."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        log.warning(
            "library_warning",
            library=record.name,
            message=str(record.msg).partition("\n")[0],
            error=error and locate(error),
        )
