"""JSON logs on standard error. Every line, a library's too, is scrubbed of card numbers and secrets."""

import logging
import re
import sys
from contextvars import ContextVar

import msgspec
import structlog
from structlog.typing import EventDict

from hotpath import mask_card_numbers

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
log = structlog.stdlib.get_logger()

_SECRET = re.compile(r"(sk_test_|sk_live_|whsec_|_secret_)\w+|(://[^/\s:@]*:)(?:(?!://)[^\s@])++(?=@)")


def scrub(text: str) -> str:
    masked = mask_card_numbers(text.encode(errors="replace")).decode()
    if "_" not in masked and "@" not in masked:  # most text, such as an idempotency key, has no secret's marks
        return masked
    return _SECRET.sub(lambda match: f"{match[1] or match[2]}***", masked)


def _render(_logger: object, _level: str, event: EventDict) -> str:
    if (current := request_id.get()) is not None:
        event["request_id"] = current
    line = {
        name: value if value is None or isinstance(value, bool | int | float) else scrub(str(value))
        for name, value in event.items()
    }
    return msgspec.json.encode(line).decode()  # orjson would raise on an integer beyond 64 bits


def log_to_stderr() -> None:
    """For a command, whose standard output may be JSON that a script reads."""
    factory = structlog.PrintLoggerFactory(sys.stderr)
    structlog.configure(processors=[structlog.stdlib.add_log_level, _render], logger_factory=factory)


def start_logging(role: str) -> None:
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.TimeStamper("iso", key="time"),
                structlog.stdlib.add_log_level,
                lambda _logger, _level, event: {"role": role, **event},
                structlog.processors.format_exc_info,
                _render,
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda *exc_info: log.critical("crashed", exc_info=exc_info)
