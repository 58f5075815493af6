"""Payout schedules: daily, weekly, monthly or paused. Days are UTC, and a period is named by its first day."""

import calendar
from datetime import date, timedelta

from gateway.merchants.merchant import PayoutSchedule

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_schedule(text: str) -> PayoutSchedule:
    match text.lower().replace(":", " ").split():
        case ["daily"]:
            return PayoutSchedule("daily")
        case ["paused"]:
            return PayoutSchedule("paused")
        case ["weekly"]:
            return PayoutSchedule("weekly")
        case ["monthly"]:
            return PayoutSchedule("monthly")
        case ["weekly", name] if len(name) >= 3:
            for number, weekday in enumerate(WEEKDAYS, 1):
                if weekday.startswith(name):
                    return PayoutSchedule("weekly", number)
        case ["monthly", day] if day.lstrip("0") in map(str, range(1, 32)):
            return PayoutSchedule("monthly", int(day))
    raise ValueError(f"{text!r} is not a schedule. Give daily, paused, or one like weekly:friday or monthly:15.")


def describe_schedule(schedule: PayoutSchedule) -> str:
    if schedule.interval == "weekly":
        return f"weekly:{WEEKDAYS[schedule.day - 1]}"
    return f"monthly:{schedule.day}" if schedule.interval == "monthly" else schedule.interval


def period_of(schedule: PayoutSchedule, today: date) -> date | None:
    """The latest payday up to today. In a month that is too short for it, that is the last day."""
    if schedule.interval == "weekly":
        return today - timedelta((today.isoweekday() - schedule.day) % 7)
    if schedule.interval == "monthly":
        this_month = _payday(schedule.day, today)
        return this_month if this_month <= today else _payday(schedule.day, today.replace(day=1) - timedelta(1))
    return None if schedule.interval == "paused" else today


def due_period(schedule: PayoutSchedule, today: date, served_through: date) -> date | None:
    """A payday stays due until a run has served it, so unproved books delay a payout and do not skip it.

    `served_through` is the last day before today on which a run could have paid this merchant.
    """
    period = period_of(schedule, today)
    return period if period is not None and period > served_through else None


def _payday(day: int, within: date) -> date:
    return within.replace(day=min(day, calendar.monthrange(within.year, within.month)[1]))
