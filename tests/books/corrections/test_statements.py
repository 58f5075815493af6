"""A correction reaches each merchant that it touches as an adjustment, and replays like any other transaction."""

from gateway.books.ledger.rules.corrections import ADJUSTMENT
from gateway.books.projections.balances import MerchantBalance, balances_of
from gateway.books.projections.comparison import compare_with_rebuild
from gateway.books.projections.statements import StatementFilter, list_lines
from gateway.books.replay.full_replay import replay
from gateway.events.approvals import Correction, CorrectionLine
from tests.support.books import payment


async def test_a_correction_between_two_merchants_is_on_both_their_statements(office):
    await office.ledger.append(*payment(merchant="acct_a"), *payment(merchant="acct_b"))
    await office.balances("usd")
    lines = [("merchant_pending", "acct_a", 500), ("merchant_available", "acct_a", -200)]
    lines.append(("merchant_available", "acct_b", -300))
    correction = Correction("usd", tuple(CorrectionLine(*each) for each in lines))
    assert (await office.approve(await office.propose(ADJUSTMENT, correction))).done
    await office.balances("usd")
    assert await balances_of(office.books, ["acct_a", "acct_b"]) == [
        MerchantBalance("acct_a", "usd", 9_264, 200),
        MerchantBalance("acct_b", "usd", 9_764, 300),
    ]
    for merchant, expected in (("acct_a", [(-500, True), (200, False)]), ("acct_b", [(300, False)])):
        found = await list_lines(office.books, StatementFilter(merchant, kinds=["adjustment"]), 9, from_oldest=True)
        assert [(each.line.net, each.line.pending) for each in found] == expected
    assert (await compare_with_rebuild(office.books, 0)).differences == 0
    assert (await replay(office.books, office.ledger.logs)).differences == 0
