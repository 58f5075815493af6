"""The close comes at 02:00 and payouts at 06:00, and both catch up and follow a late statement."""

from datetime import UTC, date, datetime

import pytest

from gateway.books.closing.cash_position import Proof
from gateway.books.closing.daily_close import DailyClose
from gateway.books.closing.schedule import ScheduleState, next_due


def at(day, time):
    return int(datetime.fromisoformat(f"2031-03-{day:02}T{time}").replace(tzinfo=UTC).timestamp() * 1_000)


def march(day):
    return date(2031, 3, day)


def after(through, proved=True, made="02:00", scheduled=True, **fields):
    proof = Proof(proved, march(through), [], [], statement=7)
    return ScheduleState(march(1), DailyClose(1, march(through), scheduled, at(through + 1, made), proof), **fields)


CASES = {
    "empty books": (ScheduleState(None, None), at(5, "07:00"), None),
    "the first day is not over": (ScheduleState(march(5), None), at(5, "23:00"), None),
    "before the first close": (ScheduleState(march(4), None), at(5, "01:59:59"), None),
    "the first close": (ScheduleState(march(4), None), at(5, "02:00"), "close"),
    "before two": (after(3), at(5, "01:59:59"), None),
    "at two": (after(3), at(5, "02:00"), "close"),
    "days were missed": (after(1), at(5, "00:30"), "close"),
    "before six": (after(4), at(5, "05:59:59"), None),
    "at six": (after(4), at(5, "06:00"), "payouts"),
    "six was missed": (after(4, paid_day=march(2)), at(5, "23:00"), "payouts"),
    "already paid": (after(4, paid_day=march(5)), at(5, "06:01"), None),
    "a statement since": (after(4, statement=7, paid_day=march(5), paid_statement=6), at(5, "09:00"), "payouts"),
    "paid since that": (after(4, statement=7, paid_day=march(5), paid_statement=7), at(5, "09:00"), None),
    "not proved": (after(4, False, "05:55"), at(5, "06:00"), None),
    "still not proved": (after(4, False, "05:55"), at(5, "06:10"), "close"),
    "a late statement": (after(4, False, "08:59", statement=8), at(5, "09:00"), "close"),
    "more may follow": (after(4, True, "09:00", statement=7, statement_ms=at(5, "09:00")), at(5, "09:00:19"), None),
    "none followed": (after(4, True, "09:00", statement=7, statement_ms=at(5, "09:00")), at(5, "09:00:20"), "payouts"),
    "just closed by hand": (after(4, True, "09:00", scheduled=False), at(5, "09:00:05"), None),
    "closed by hand": (after(4, True, "09:00", scheduled=False), at(5, "09:01"), "payouts"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_close_and_the_payout_run_are_due_at_their_times(case):
    state, now_ms, expected = CASES[case]
    assert next_due(state, now_ms) == expected
