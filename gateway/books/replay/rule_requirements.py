"""What every version of the posting rules must keep, whatever changes it declares.

Releases, payouts, statements, breaks, sweeps and the proof each assume what the packaged rules post to some account.
So a version may differ from them only in the accounts that hold the platform's own money.
"""

from collections.abc import Collection, Iterator, Sequence

from gateway.books.ledger.rules.rulebook import Leg, Rulebook, default_rulebook

PLATFORM_ACCOUNTS = ("deferred_fees", "fee_revenue", "tax_withheld", "provider_cost", "bank_charges", "equity")


def unmet_requirements(candidate: Rulebook, closed: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yields a kind of fact, with what is wrong with its rule. `closed` has the accounts that are closed."""
    for kind, packaged in default_rulebook().rules.items():
        legs = candidate.rules.get(kind, packaged)
        for account in sorted({leg.account for leg in _relied_on(legs) ^ _relied_on(packaged)}):
            yield (
                kind,
                f"the rest of the books rely on what the packaged rule posts to {account}. "
                f"A rule may differ from it only in {', '.join(PLATFORM_ACCOUNTS)}",
            )
        has_provider = any(leg.kept_for == "provider" for leg in packaged)
        for leg in legs:
            if leg.account in closed:
                yield kind, f"{leg.account} is closed"
            elif leg.account in PLATFORM_ACCOUNTS and leg.kept_for == "provider" and not has_provider:
                yield kind, f"{leg.account} is kept for each provider, and this kind of fact need not name one"


def _relied_on(legs: Sequence[Leg]) -> set[Leg]:
    return {leg for leg in legs if leg.account not in PLATFORM_ACCOUNTS}
