"""Approved sweeps of fees and tax, as transfers to our operating account."""

from gateway.books.corrections.history import sweeps_to_send
from gateway.books.payouts.bank_account import own_account
from gateway.books.payouts.lifecycle import key_from
from gateway.books.payouts.pain001 import Transfer
from gateway.books.recovery import holds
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
    if holds.SWEEPS in await holds.held(books):
        return []
    sweeps = await sweeps_to_send(books, keys)
    ids = [each.id for each in sweeps]
    done = {name for (name,) in await books.fetch(_DONE, ids, [*map(key_from, ids)])}
    sweeps = [each for each in sweeps if done.isdisjoint((each.id, key_from(each.id)))]
    if bank.operating_account is None:
        if sweeps:
            log.error("sweeps not sent, because [bank] has no operating_account", count=len(sweeps))
        return []
    to = own_account(bank.name, bank.operating_account, bank.bic)
    return [Transfer(key_from(each.id), each.id, -each.amount, each.currency, to, "Fees and tax") for each in sweeps]
