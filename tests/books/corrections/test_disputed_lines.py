"""A settlement line for another amount: accepted by two operators, or resolved and then restated."""

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.books.breaks.register import list_breaks
from gateway.books.corrections.dismissal import build_dismissal, dismissal_action
from gateway.books.corrections.proposals import break_resolution
from gateway.books.ledger.periods import wait_for_poster
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.rules.corrections import RESOLUTION
from gateway.books.settlement.checks import check_settlement
from gateway.books.settlement.funding.balance_release import release_due_funds
from gateway.books.settlement.funding.deposits import DepositLine, record_deposit
from gateway.books.settlement.reconciliation.mismatch_acceptance import ACCEPT, prepare_acceptance
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.events.approvals import Approval
from tests.support.approvals import ONE, TWO
from tests.support.books import payment
from tests.support.finance import open_finance
from tests.support.settlement import counts, line_for, load, matcher_beside


@pytest.fixture
async def matcher(office):
    with matcher_beside(office.ledger) as made:
        yield made
    assert ([each async for each in check_settlement(office.books)], await office.audit()) == ([], set())


async def deposited_short(office, matcher, currency):
    """A payment of 100.00, whose line says 99.00 at a cost of 1.20."""
    await office.ledger.append(*(records := payment(currency=currency)))
    short = line_for(records, gross=9_900, batch=f"batch-of-{currency}")
    assert counts(await load(matcher, [short])) == (0, 0, 1)
    async with office.books.transaction() as connection:
        assert await record_deposit(connection, DepositLine(currency, currency, short.net, short.batch), 1)
    return short


async def lines_break(office, currency):
    [found] = [each for each in await list_breaks(office.books) if each.currency == currency and "line_" in each.id]
    return found


async def released(office):
    await office.ledger.balances()
    return await release_due_funds(office.books, office.ledger.clock.now_ms() + 3 * DAY_MS)


async def propose_acceptance(office, break_id):
    async with office.books.connection() as connection:
        terms = await prepare_acceptance(connection, break_id)
    return await office.executor.propose(ONE, ACCEPT, terms, "a test")


async def test_an_accepted_line_settles_its_payment_once_and_leaves_no_residue(office, matcher):
    short = await deposited_short(office, matcher, "usd")
    found = await lines_break(office, "usd")
    first, second = [await propose_acceptance(office, found.id) for _ in range(2)]
    with pytest.raises(asyncpg.CheckViolationError):
        await office.books.fetch("UPDATE settlement_lines SET gross = gross + 100, cost = cost + 100")
    assert (await office.executor.approve(TWO, first.id, ACCEPT))[1].done
    with pytest.raises(Refusal, match="not a settlement line that has a break"):
        await office.executor.approve(TWO, second.id, ACCEPT)
    assert (counts(await load(matcher, [short])), await released(office)) == ((1, 0, 0), 1)
    assert await office.balances("usd") == {
        "client_bank": 9_780,
        "provider_cost:card_a": 220,
        "fee_revenue": -200,
        "tax_withheld": -36,
        "merchant_available:acct_a": -9_764,
    }
    assert counts(await load(matcher, [short, replace(short, gross=9_000)])) == (1, 0, 1)
    with pytest.raises(Refusal, match="has had its payment line already"):
        await propose_acceptance(office, (await lines_break(office, "usd")).id)


async def test_the_poster_parks_what_a_forged_acceptance_leads_to(postgres, tmp_path):
    async with open_finance(postgres, tmp_path) as finance:
        office, books = finance.office, finance.books
        await finance.settle(short := replace(await finance.sell(), gross=1_000, net=880))
        before = await office.ledger.balances()
        [found] = await list_breaks(books)
        async with books.transaction() as connection:
            terms = await prepare_acceptance(connection, found.id)
            forged = Approval("prop_1", ACCEPT.name, msgspec.json.encode(terms).decode(), "", "one", "two", 0, 2**62)
            sql = "INSERT INTO approvals VALUES ('prop_1', $1, $2, true, '', 0)"
            await connection.execute(sql, ACCEPT.name, forged)
            await ACCEPT.execute(connection, terms, forged, office.clock.now_ms())
        await finance.settle(short)
        assert await books.value("SELECT state FROM settlement_lines") == "matched"
        await wait_for_poster(books, office.ledger.logs)
        assert await office.ledger.balances(unposted=2) == before
        parked = await parked_records.list_waiting(books)
        assert f"accepts {found.id} is no good" in parked[0].cause
        positions = [each.position for each in parked]
        await office.approved(dismissal_action(office.settings), await build_dismissal(books, positions))


async def test_a_merchant_paid_by_a_resolution_is_not_paid_again_by_a_restatement(office, matcher):
    async def resolve():
        entries = break_resolution(await lines_break(office, "eur"), rest_to=("merchant_available", "acct_a"))
        await office.approve(await office.propose(RESOLUTION, entries))

    short = await deposited_short(office, matcher, "eur")
    await resolve()
    assert counts(await load(matcher, [replace(short, gross=10_000, cost=220)])) == (1, 0, 0)
    assert await released(office) == 0
    await resolve()
    assert await released(office) == 1
    assert (await office.balances("eur"))["merchant_available:acct_a"] == -9_764
