"""structlog: readable on a terminal, JSON elsewhere."""

import contextlib
import logging
import sys

import structlog
from aiohttp.http import HttpProcessingError

from proxy.logs import logger


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError):
            # Its text quotes the offending header, which may be a token.
            logger.warning("bad_http", cause=type(error).__name__, library=record.name)
        else:
            logger.warning(record.getMessage(), exc_info=error, library=record.name)


class _Lines(structlog.WriteLogger):
    """A terminal that has hung up refuses every line, and the drain that follows must not fail on that."""

    def msg(self, message: str) -> None:
        with contextlib.suppress(OSError):
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def configure(level: int = logging.INFO) -> None:
    # Plain tracebacks: the pretty ones print local variables, and with them prompts and tokens.
    rendering: list[structlog.typing.Processor] = (
        [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *names: _Lines(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logger.follow_structlog()
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
