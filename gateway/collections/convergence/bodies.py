"""The request bodies of convergence's routes, and the validation of each name and time in them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from gateway.collections.convergence.knowledge import Event, Place, Result, Signal
from gateway.collections.convergence.permission import Action, Instalment
from gateway.core.card_numbers import holds_card
from gateway.core.clock import DAY_MS, iso
from gateway.core.params import invalid, missing
from gateway.wire.params import ACCOUNT_PATTERN, PERIOD_PATTERN
from hotpath import holds_card_number

MAX_AHEAD_MS = DAY_MS  # covers a wrong time zone. An attempt dated later would block its account until then
MAX_GRACE = timedelta(days=3_660)

_EPOCH, _HORIZON = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)
_MS = timedelta(milliseconds=1)
_Time = Annotated[datetime, Meta(tz=True)]
_ID = r"[!-~]{1,255}", "1 to 255 ASCII characters, with no space"
_PROSE = r"(?=.*\S)[^\x00-\x1f\x7f-\x9f]{1,500}", "one line of 1 to 500 characters"
_TEXTS = {
    "accountId": (ACCOUNT_PATTERN, "ten capital letters or digits"),
    "period": (PERIOD_PATTERN, "up to 64 letters, digits and . _ : -, as in 2031-12"),
    "attemptId": _ID,
    "id": _ID,
    "after": _ID,
    "by": _PROSE,
    "reason": _PROSE,
}
_REFERENCES = [field for field, form in _TEXTS.items() if form is not _PROSE]


class _Body(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class SignalBody(_Body, frozen=True):
    type: Event
    attempt_id: str
    account_id: str | None = None
    period: str | None = None
    attempted_at: _Time | None = None
    result: Result | None = None
    applied_at: _Time | None = None

    def signal(self, place: Place | None, now_ms: int) -> Signal:
        if self.type is Event.OUTCOME and self.result is None:
            raise missing("result")
        attempted_ms = _ms("attemptedAt", self.attempted_at) if self.attempted_at else None
        if attempted_ms and attempted_ms > now_ms + MAX_AHEAD_MS:
            raise invalid("attemptedAt", f"no more than a day after the present, which is {iso(now_ms)}")
        result = self.result if self.type is Event.OUTCOME else None
        applied_ms = _ms("appliedAt", self.applied_at) if self.applied_at else None
        return Signal(self.type, now_ms, place, attempted_ms, result, applied_ms)


class InstalmentBody(_Body, frozen=True):
    due_at: _Time
    grace: timedelta

    def instalment(self) -> Instalment:
        if not timedelta(0) <= self.grace <= MAX_GRACE:
            raise invalid("grace", f"from P0D to P{MAX_GRACE.days}D")
        return Instalment(_ms("dueAt", self.due_at), self.grace // _MS)


class InactivityBody(_Body, frozen=True):
    id: str


class ActionBody(InactivityBody, frozen=True):
    action: Action


class ClearanceBody(_Body, frozen=True):
    by: str
    reason: str
    doubts: frozenset[str] = frozenset()  # those that the person looked into


def validate_text(field: str, text: str) -> str:
    pattern, expected = _TEXTS[field]
    if not re.fullmatch(pattern, text):
        raise invalid(field, expected)
    if holds_card_number(text) and holds_card(field, text, _REFERENCES):
        raise invalid(field, "free of anything that reads as a card number")
    return text


def parse_place(account: str, period: str) -> Place:
    return Place(validate_text("accountId", account), validate_text("period", period))


def _ms(field: str, at: datetime) -> int:
    if not _EPOCH <= at < _HORIZON:
        raise invalid(field, f"in the years {_EPOCH.year} to {_HORIZON.year - 1}")
    return (at - _EPOCH) // _MS
