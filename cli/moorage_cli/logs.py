"""Logging for every command: readable lines on a terminal, one JSON object a line elsewhere."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logging(level: str = "info") -> None:
    """Send structlog's events, and libraries' warnings, to stderr in one format."""
    number = logging.getLevelNamesMapping()[level.upper()]
    processors = _processors(on_terminal=sys.stderr.isatty())
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(number),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *processors]
        )
    )
    # Libraries' debug output can hold request headers, so it stays off at every level.
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING), force=True)


def _processors(*, on_terminal: bool) -> list[Processor]:
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if on_terminal else "iso"),
    ]
    if on_terminal:
        # The default formatter prints local variables, which may be credentials.
        plain = structlog.dev.plain_traceback
        return [*shared, structlog.dev.ConsoleRenderer(exception_formatter=plain)]
    return [*shared, structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
