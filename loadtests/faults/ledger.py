"""The balances that the books should have, worked out from the providers' journal with arithmetic of its own."""

from collections import Counter
from collections.abc import Callable

from loadtests.faults.evidence import Evidence

# In hundredths of a percent, as the manual gives them for a sandbox.
FEE, TAX, CHARGEBACK_COST = 200, 1_800, 50
COSTS = {"card": 120, "upi": 30}

Account = tuple[str, str, str]  # its name, its holder and its currency

_PAYMENTS = """
SELECT provider, currency, amount, captured, dispute, disputed, deducted,
       (SELECT coalesce(sum(amount), 0) FROM journal AS refund WHERE refund.intent = journal.intent
        AND operation = 'refund' AND approved)
FROM journal WHERE captured
"""
_PAID_OUT = "SELECT merchant, transfers.currency, transfers.amount FROM transfers JOIN payouts USING (key)"


def expected_balances(evidence: Evidence, merchant_of: Callable[[int], str]) -> dict[Account, int]:
    """Debits positive, once all is settled, deposited and released, and the bank has made its transfers."""
    books: Counter[Account] = Counter()
    for provider, currency, amount, captured, dispute, disputed, deducted, refunded in evidence.db.execute(_PAYMENTS):
        merchant = merchant_of(amount)
        fee = (captured * FEE + 5_000) // 10_000
        tax = (fee * TAX + 5_000) // 10_000
        debited = disputed if dispute == "lost" or deducted != "when_lost" else 0
        cost = captured * COSTS[provider.partition("_")[0]] // 10_000 + debited * CHARGEBACK_COST // 10_000
        kept = captured - refunded - (0 if dispute == "won" else disputed)
        undecided = disputed if dispute == "open" else 0
        withheld = undecided if debited else 0
        books["client_bank", "", currency] += kept + undecided - withheld - cost
        books["provider_cost", provider, currency] += cost
        books["fee_revenue", "", currency] -= fee
        books["tax_withheld", "", currency] -= tax
        books["merchant_available", merchant, currency] -= kept - fee - tax
        books["provider_receivable", provider, currency] += withheld
        books["dispute_reserve", merchant, currency] -= undecided
    for merchant, currency, amount in evidence.db.execute(_PAID_OUT):
        books["client_bank", "", currency] -= amount
        books["merchant_available", merchant, currency] += amount
    return {account: amount for account, amount in books.items() if amount}
