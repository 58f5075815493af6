"""A break of no amount that keeps money from leaving, until two operators have dealt with what a restore lost."""

from gateway.books.breaks import NewBreak
from gateway.storage.database import Database

SWEEPS = "sweeps"  # in place of a merchant


def new_holding_break(lost: str, whose: str, currency: str, cause: str, line: str) -> NewBreak:
    cause += f" {'No sweep is sent' if whose == SWEEPS else f'{whose} is not paid'} until this is resolved."
    return NewBreak(f"lost_{lost}_{whose}", "bank", "", currency, 0, cause, line, whose)


async def held_payees(books: Database) -> set[str]:
    """The merchants, and perhaps SWEEPS."""
    rows = await books.fetch("SELECT about FROM breaks WHERE state = 'open' AND starts_with(id, 'lost_')")
    return {whose for (whose,) in rows}
