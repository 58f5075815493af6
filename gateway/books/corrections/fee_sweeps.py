"""Computes how much of the client bank account is the platform's own, and may be swept to the operating account."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from gateway.books.breaks.register import BreakSums, open_sums
from gateway.books.ledger import event_ids
from gateway.books.ledger.periods import wait_for_poster
from gateway.books.ledger.queries.journal import snapshot
from gateway.books.ledger.queries.projected_balances import projected_balances
from gateway.core.errors import Refusal, Unavailable
from gateway.events.log import Log
from gateway.operators.signatures import PublicKeys
from gateway.storage.database import Database

_EARNINGS = ("fee_revenue", "tax_withheld", "provider_cost", "bank_charges", "operating_bank")
_PAYABLE = ("merchant_available", "payouts_in_transit", "dispute_reserve")

# What merchants are owed for charges whose batch has reached the bank, and whose hold is not over.
_DEPOSITED_AND_HELD = f"""
SELECT coalesce(sum(greatest(t.amount - t.fee - t.tax, 0)), 0)
FROM expected_deposits e
JOIN settlement_lines line USING (batch, currency)
JOIN settlement_items item ON item.id = line.item
JOIN transactions t ON t.event_id = item.intent || '{event_ids.CAPTURED}' AND t.source = item.id
WHERE e.currency = $1 AND e.release_at_ms IS NOT NULL AND (e.deposited IS NOT NULL OR e.amount <= 0)
  AND line.state = 'matched' AND line.type = 'payment'
  AND NOT EXISTS (SELECT FROM released_charges WHERE charge = line.item)
"""


class SweepLimit(Struct, frozen=True):
    accrued: int  # fees and tax, less providers' costs, bank charges and what has been swept
    spare: int  # cash in the client account on which nobody else has a claim

    @property
    def sweepable(self) -> int:
        return max(0, min(self.accrued, self.spare))


def compute_sweep_limit(
    balances: Mapping[tuple[str, str], int], deposited_and_held: int, unexplained_in: int
) -> SweepLimit:
    """`balances` are one currency's, by account and holder, debits positive."""
    net: Counter[str] = Counter()
    owed: Counter[str] = Counter()  # credit balances only, since one merchant's debt does not offset another's funds
    for (account, _), balance in balances.items():
        net[account] += balance
        owed[account] += max(0, -balance)
    free = net["client_bank"] - sum(owed[account] for account in _PAYABLE) - unexplained_in
    # Some of the cash is owed back to providers, for refunds and chargebacks that they will keep from later deposits.
    to_come = net["provider_receivable"] + net["settlement_clearing"] - owed["deferred_fees"]
    spare = min(free - deposited_and_held, free + to_come - owed["merchant_pending"])
    return SweepLimit(-sum(net[account] for account in _EARNINGS), spare)


async def read_sweep_limit(books: Database, logs: Sequence[Log], keys: PublicKeys, currency: str) -> SweepLimit:
    """Waits for the poster, and raises Unavailable if it stays behind. Open `books` with `bulk=True`."""
    try:
        await wait_for_poster(books, logs)
    except Refusal as behind:
        raise Unavailable(str(behind)) from None
    async with snapshot(books) as connection:
        if await connection.fetchval("SELECT true FROM parked WHERE waits"):
            raise Refusal(None, "Nothing can be swept while a record is parked. See `tillgate books parked list`.")
        balances = await projected_balances(connection, keys)
        held = int(await connection.fetchval(_DEPOSITED_AND_HELD, currency))
        unexplained = (await open_sums(connection)).get(currency, BreakSums()).came_in  # it may be a merchant's
    ours = {(account, holder): balance for (account, holder, its), balance in balances.items() if its == currency}
    return compute_sweep_limit(ours, held, unexplained)
