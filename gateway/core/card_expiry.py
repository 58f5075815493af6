"""Which expiry dates a card can have, whether it is being entered or updated."""

from datetime import UTC, datetime

from gateway.core.errors import Refusal

MAX_YEARS_AHEAD = 50  # further than any issuer dates a card


def check_expiry(month: int, year: int, now_ms: int, *, may_be_expired: bool = False) -> None:
    now = datetime.fromtimestamp(now_ms // 1000, UTC)
    if not 1 <= month <= 12:
        raise invalid_expiry("month", "must be from 1 to 12")
    if year > now.year + MAX_YEARS_AHEAD:
        raise invalid_expiry("year", "is too far ahead")
    if (year, month) < (now.year, now.month) and not may_be_expired:
        raise invalid_expiry("year" if year < now.year else "month", "is in the past")


def invalid_expiry(part: str, problem: str) -> Refusal:
    message = f"The card's expiry {part} {problem}."
    return Refusal(f"invalid_expiry_{part}", message, param=f"exp_{part}", status=402, type="card_error")
