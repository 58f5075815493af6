"""Breaks and corrections, from the proposal to the ledger, with the key in SoftHSM."""

import asyncio
import json

import msgspec
import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from gateway.books.approvals.executor import execution_result, proposal_kind_of
from gateway.books.breaks import register
from gateway.books.breaks.jobs import BreakMonitor
from gateway.books.corrections.actions import current_sweep_limit
from gateway.books.corrections.history import cash_moves, sweeps_to_send
from gateway.books.corrections.proposals import break_resolution, propose_correction
from gateway.books.ledger.rules.corrections import ADJUSTMENT, OPENING_BALANCE, RESOLUTION, SWEEP, TOP_UP
from gateway.books.settlement.funding.balance_release import release_due_funds
from gateway.books.settlement.funding.deposits import DepositLine, record_deposit
from gateway.cli.setup import create_role_keys
from gateway.core.clock import DAY_MS, Clock
from gateway.core.errors import Refusal
from gateway.core.settings import Breaks
from gateway.events.approvals import Correction, CorrectionLine
from gateway.operators import proposals
from gateway.operators.checks import rows_are_signed
from gateway.operators.notary import Notary
from loadtests.harness.stack import tillgate
from tests.books.corrections.office import open_office
from tests.support.approvals import ONE, TWO
from tests.support.books import payment, until
from tests.support.settlement import line_for, load, matcher_beside

CHARGES = ("bank_charges", "")
_WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def goodwill(currency, holder="acct_a"):
    return Correction(currency, (CorrectionLine("equity", "", 500), CorrectionLine("merchant_available", holder, -500)))


async def approve_and_crash(office, proposal):
    kind = proposal_kind_of(office.actions[proposal.kind], Notary(office.settings))
    await proposals.approve(office.control, TWO, proposal.id, [kind])


async def test_an_adjustment_posts_what_was_shown_once_and_only_after_a_second_operator_approves(office):
    proposal = await office.propose(ADJUSTMENT, goodwill("usd"))
    shown = proposal_kind_of(office.actions[ADJUSTMENT], Notary(office.settings)).describe(proposal)
    assert " ".join(shown.split()).endswith("debit 5.00 USD equity credit 5.00 USD merchant_available:acct_a")
    with pytest.raises(Refusal, match="different operator"):
        await office.approve(proposal, ONE)
    assert await office.balances("usd") == {}
    ended = await asyncio.gather(*(office.approve(proposal) for _ in range(3)), return_exceptions=True)
    assert sum("already approved" in str(each) for each in ended) == 2
    assert await office.balances("usd") == {"equity": 500, "merchant_available:acct_a": -500}
    assert await office.audit() == set()


async def test_a_mistyped_merchant_or_provider_is_refused_at_the_proposal(office):
    cost = Correction("usd", (CorrectionLine("provider_cost", "nobody", 1), CorrectionLine("equity", "", -1)))
    for correction, why in ((goodwill("usd", "acct_typo"), "No such merchant"), (cost, "No such provider")):
        with pytest.raises(Refusal, match=why):
            await propose_correction(office.settings, office.executor, ONE, ADJUSTMENT, correction, "why")


async def test_an_approval_left_by_a_crash_is_executed_once_by_any_number_of_schedulers(office):
    proposal = await office.propose_cash(TOP_UP, "eur", 700)
    await approve_and_crash(office, proposal)
    assert await office.balances("eur") == {}
    await asyncio.gather(*(office.executor.execute_pending(office.actions.values()) for _ in range(3)))
    await office.control.fetch("INSERT INTO awaiting_effect VALUES ($1)", proposal.id)  # died after the books' commit
    assert await office.executor.execute_pending(office.actions.values()) == 0
    assert await proposals.list_awaiting_effect(office.control) == []
    assert await office.balances("eur") == {"client_bank": 700, "equity": -700}


async def test_an_approval_that_reaches_the_books_too_late_is_void(office):
    await approve_and_crash(office, proposal := await office.propose_cash(TOP_UP, "gbp", 700))
    await office.control.fetch("UPDATE business_clock SET offset_ms = $1", proposals.APPROVAL_LIFETIME_MS)
    await office.executor.execute_pending(office.actions.values())
    await office.control.fetch("UPDATE business_clock SET offset_ms = 0")
    assert "expired" in (await execution_result(office.books, proposal.id)).message
    assert await office.balances("gbp") == {}


async def test_a_currency_has_one_opening_balance(office):
    first, second = [await office.propose_cash(OPENING_BALANCE, "jpy", amount) for amount in (900, 800)]
    await office.approve(first)
    with pytest.raises(Refusal, match=f"{first.id} gave JPY its opening balance"):
        await office.approve(second)
    assert [(each.id, each.amount) for each in await cash_moves(office.books) if each.currency == "jpy"] == [
        (first.id, 900)
    ]


async def test_of_two_resolutions_approved_at_once_one_clears_the_break(office):
    found = await office.open_break("twice", "chf", -300)
    both = [await office.propose(RESOLUTION, break_resolution(found, rest_to=CHARGES)) for _ in range(2)]
    for proposal in both:
        await approve_and_crash(office, proposal)
    await asyncio.gather(*(office.executor.execute_pending(office.actions.values()) for _ in both))
    assert sorted([(await execution_result(office.books, each.id)).done for each in both]) == [False, True]
    assert await office.balances("chf") == {"bank_charges": 300, "client_bank": -300}
    assert await office.audit() == set()


async def test_a_resolution_that_meets_a_restatement_under_way_is_void(office):
    found = await office.open_break("restated", "sek", 300)
    await approve_and_crash(
        office, proposal := await office.propose(RESOLUTION, break_resolution(found, rest_to=CHARGES))
    )
    async with office.books.transaction() as importer:
        await office.withdraw(importer, found)
        resolving = asyncio.create_task(office.executor.execute_pending(office.actions.values()))
        await until(lambda: office.books.value(_WAITING))
    await resolving
    assert "withdrawn" in (await execution_result(office.books, proposal.id)).message
    assert await office.balances("sek") == {}


async def test_a_restatement_that_meets_a_resolution_under_way_leaves_a_break_for_the_correction(office):
    found = await office.open_break("overtaken", "nok", 300)
    proposal, action = (
        await office.propose(RESOLUTION, break_resolution(found, rest_to=CHARGES)),
        office.actions[RESOLUTION],
    )
    restating = []

    async def restate():
        async with office.books.transaction() as importer:
            await office.withdraw(importer, found)

    async def slowly(*arguments):
        restating.append(asyncio.create_task(restate()))
        await until(lambda: office.books.value(_WAITING))
        return await action.execute(*arguments)

    await office.executor.approve(TWO, proposal.id, replace(action, execute=slowly))
    await restating[0]
    [left] = [each for each in await register.list_breaks(office.books) if each.currency == "nok"]
    assert left.amount == -300 and proposal.id in left.cause
    assert await office.audit() == set()
    await office.approve(await office.propose(RESOLUTION, break_resolution(left, rest_to=CHARGES)))
    assert await office.balances("nok") == {}


async def test_a_resolution_does_not_clear_a_later_break_with_the_same_id(office):
    found = await office.open_break("again", "dkk", 300)
    proposal = await office.propose(RESOLUTION, break_resolution(found, rest_to=CHARGES))
    async with office.books.transaction() as importer:
        await office.withdraw(importer, found)
    assert (await office.open_break("again", "dkk", 300, seq=3)).state == "open"
    with pytest.raises(Refusal, match="withdrawn"):
        await office.approve(proposal)


async def test_a_break_with_no_amount_still_takes_two_operators(office):
    proposal = await office.propose(RESOLUTION, break_resolution(await office.open_break("nothing", "pln", 0)))
    assert "posts nothing" in (await office.approve(proposal)).message
    assert (await register.find_break(office.books, "nothing")).resolved_by == proposal.id
    assert await office.audit() == set()


async def test_breaks_equal_their_account_while_the_poster_is_down(office):
    await office.ledger.stop_posters()
    await office.open_break("unposted", "czk", 300)
    await office.approve(
        await office.propose(RESOLUTION, break_resolution(await office.open_break("gone", "czk", 5), rest_to=CHARGES))
    )
    assert await office.audit() == set()


async def test_an_overdue_break_alerts_once_and_opposite_breaks_do_not_hide_each_other(office):
    found = await office.open_break("old", "huf", 300)
    await office.open_break("opposite", "huf", -300)
    await register.assign_owner(office.books, found.number, "two")
    alerts = []
    for hours, limits in ((47, Breaks()), (48, Breaks(49)), (48, Breaks()), (49, Breaks())):
        with capture_logs() as logs:
            await BreakMonitor(office.books, Clock(hours * 3_600_000), limits).check()
        alerts.append([each["owner"] for each in logs if each.get("currency") == "huf"])
        assert (REGISTRY.get_sample_value("tillgate_overdue_breaks") >= 2) == (hours >= limits.overdue_hours)
    assert [sorted(each) for each in alerts] == [[], [], ["finance", "two"], []]
    figures = [
        REGISTRY.get_sample_value(f"tillgate_open_{name}", {"currency": "huf"}) for name in ("breaks", "break_value")
    ]
    assert figures == [2, 600]


async def test_two_operators_clear_a_break_from_the_command_line(office, tmp_path):
    (config := tmp_path / "tillgate.toml").write_bytes(msgspec.toml.encode(office.settings))

    async def cli(*words, operator="one"):
        env = {"TILLGATE_OPERATOR": f"credential of {operator}"}
        return (await asyncio.to_thread(tillgate, *words, "--config", config, env=env)).stdout

    await office.open_break("typed", "mxn", -1_000)
    await cli("breaks", "assign", "typed", "One")
    [listed] = json.loads(await cli("breaks", "list", "--owner", "one", "--json"))["breaks"]
    assert (listed["id"], listed["amount"], listed["overdue"]) == ("typed", -1_000, False)
    lines = ("--debit", "equity=2.50", "--to", "bank_charges")
    proposal = json.loads(await cli("breaks", "resolve", "typed", *lines, "--reason", "case 7", "--json"))["proposal"]
    shown = " ".join((await cli("proposals", "show", proposal)).split())
    assert shown.endswith("debit 2.50 MXN equity debit 7.50 MXN bank_charges credit 10.00 MXN break")
    await cli("proposals", "approve", proposal, operator="two")
    assert await office.balances("mxn") == {"equity": 250, "bank_charges": 750, "client_bank": -1_000}


async def test_two_sweeps_approved_at_once_take_no_more_than_has_accrued(office):
    await office.approve(await office.propose_cash(TOP_UP, "cad", 5_000))  # spare, but not accrued
    await office.ledger.append(*payment(currency="cad"))
    settled = office.movement("payment_settled", "cad", 10_000, fee=200, cost=120, provider="card_a")
    await office.ledger.append_to_books_log(settled, office.movement("deposit_seen", "cad", 9_880, provider="card_a"))
    with pytest.raises(Refusal, match=r"At most 1\.16 CAD"):
        await office.propose_cash(SWEEP, "cad", 117)
    both = [await office.propose_cash(SWEEP, "cad", 116) for _ in range(2)]
    ended = await asyncio.gather(*map(office.approve, both), return_exceptions=True)
    assert sum("At most 0.00 CAD" in str(each) for each in ended) == 1
    assert (await office.balances("cad"))["operating_bank"] == 116
    assert [each.amount for each in await sweeps_to_send(office.books, office.ledger.keys)] == [-116]
    assert await sweeps_to_send(office.books, {}) == []


async def test_only_fees_that_have_reached_the_bank_can_be_swept_whatever_is_in_its_hold(office):
    payments = {batch: payment(currency="aud") for batch in ("batch-000001", "batch-000002")}
    await office.ledger.append(*(record for each in payments.values() for record in each))
    await office.balances("aud")
    with matcher_beside(office.ledger) as matcher:
        await load(matcher, [line_for(each, batch=batch) for batch, each in payments.items()])
    limits_seen = [await current_sweep_limit(office.settings, "aud")]
    async with office.books.transaction() as connection:
        await record_deposit(
            connection, DepositLine("bank_1", "aud", 9_880, "batch-000001"), office.ledger.clock.now_ms()
        )
    limits_seen.append(await current_sweep_limit(office.settings, "aud"))
    assert await release_due_funds(office.books, office.ledger.clock.now_ms() + 3 * DAY_MS) == 1
    limits_seen.append(await current_sweep_limit(office.settings, "aud"))
    assert [(each.accrued, each.sweepable) for each in limits_seen] == [(232, 0), (232, 116), (232, 116)]


async def test_approvals_signed_by_an_old_key_stay_valid_after_a_rotation(office):
    await office.approve(await office.propose_cash(TOP_UP, "nzd", 100))
    pending, old_keys = await office.propose_cash(TOP_UP, "nzd", 20), office.ledger.keys
    await office.ledger.stop_posters()
    rotated = replace(office.settings, approvals=replace(office.settings.approvals, generation=2))
    assert create_role_keys(rotated) == {"approvals": ["approvals-2"]}
    async with open_office(rotated) as office:
        await office.approve(pending)
        assert (await office.balances("nzd"))["client_bank"] == 120
        assert await office.audit() == set()
        assert [each async for each in rows_are_signed(office.control, office.ledger.keys)] == []
        assert {subject for _, subject in await office.audit(old_keys)} == {pending.id}
