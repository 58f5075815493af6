"""Breaks of no amount that hold a merchant's payouts, or all sweeps, until operators deal with what a restore lost."""

from gateway.books.breaks.register import NewBreak
from gateway.storage.database import Database

SWEEPS = "sweeps"  # in place of a merchant


def new_holding_break(lost_id: str, payee: str, currency: str, cause: str, line: str) -> NewBreak:
    cause += f" {'No sweep is sent' if payee == SWEEPS else f'{payee} is not paid'} until this is resolved."
    return NewBreak(f"lost_{lost_id}_{payee}", "bank", "", currency, 0, cause, line, payee)


async def held_payees(books: Database) -> set[str]:
    """The merchants that have such a break open, and SWEEPS if the sweeps do."""
    rows = await books.fetch("SELECT about FROM breaks WHERE state = 'open' AND starts_with(id, 'lost_')")
    return {payee for (payee,) in rows}
