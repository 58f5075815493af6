"""Logs an exception from code that held a card or a credential, without leaking either."""

import traceback

from gateway.core.logs import log


def log_bug(event: str, error: Exception, provider: str) -> None:
    """Gives the type and the place, and never the message, which may quote what the code was reading."""
    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    log.error(event, provider=provider, error=type(error).__name__, frames=" ".join(frames))
