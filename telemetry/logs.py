"""Structured logs. A line may hold ids, states and reasons: never an address, content or a secret."""

import logging
import sys
import traceback
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
import structlog
from structlog.typing import FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()

# These print URLs, payloads or a line for every reconnect. Postbell reports their failures itself.
_SILENCED = ("aio_pika", "aiokafka", "aiormq", "psycopg", "python_http_client", "twilio")
_JSON = msgspec.json.Encoder(enc_hook=str)
_write_json_lines = False


def configure_logs(level: str = "info", style: Literal["auto", "json", "text"] = "auto") -> None:
    """Write to standard error: JSON lines, or text for a person at a terminal."""
    global _write_json_lines
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    log_level = logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty())
            if as_text
            else lambda _logger, _level, line: _JSON.encode(line).decode(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    _write_json_lines = not as_text and log_level <= logging.INFO
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def log_each(lines: Iterable[dict[str, Any]]) -> None:
    """Lines of information, each with its `event`. As JSON they go in one write, at a fifth of the cost."""
    if _write_json_lines:
        shared = {"level": "info", "timestamp": msgspec.to_builtins(datetime.now(UTC))}
        sys.stderr.write(_JSON.encode_lines([line | shared for line in lines]).decode())
        sys.stderr.flush()
    else:
        for line in lines:
            log.info(**line)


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
