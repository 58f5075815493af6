"""Approved sweeps of fees and tax, as transfers to our operating account."""

from gateway.books.corrections.history import sweeps_to_send
from gateway.books.payouts.bank_account import platform_account
from gateway.books.payouts.lifecycle import derive_key
from gateway.books.payouts.sending.pain001 import Transfer
from gateway.books.recovery import holding_breaks
from gateway.core.logs import log
from gateway.core.settings import Bank
from gateway.operators.signatures import PublicKeys
from gateway.storage.database import Database

# A statement may show one that somebody has already made by hand, and a break of no amount stops one.
_DONE = """
SELECT key FROM instructions WHERE key = ANY($2::text[])
UNION SELECT about FROM bank_lines WHERE about = ANY($1::text[]) AND meaning = 'correction'
UNION SELECT about FROM breaks WHERE about = ANY($2::text[]) AND about <> '' AND amount = 0
"""


async def unsent_sweeps(books: Database, bank: Bank, keys: PublicKeys) -> list[Transfer]:
    if holding_breaks.SWEEPS in await holding_breaks.held_payees(books):
        return []
    sweeps = await sweeps_to_send(books, keys)
    ids = [each.id for each in sweeps]
    done = {name for (name,) in await books.fetch(_DONE, ids, [*map(derive_key, ids)])}
    sweeps = [each for each in sweeps if done.isdisjoint((each.id, derive_key(each.id)))]
    if bank.operating_account is None:
        if sweeps:
            log.error("sweeps not sent, because [bank] has no operating_account", count=len(sweeps))
        return []
    to = platform_account(bank.name, bank.operating_account, bank.bic)
    return [Transfer(derive_key(each.id), each.id, -each.amount, each.currency, to, "Fees and tax") for each in sweeps]
