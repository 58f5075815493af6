"""A candidate runs in shadow, and comes into force only by two finance operators and a replay that passes."""

import contextlib

import pytest
import typer
from msgspec.structs import replace

from gateway.books.approvals.executor import ApprovalExecutor
from gateway.books.ledger.input import books_log
from gateway.books.ledger.input.checkpoints import rewind_checkpoints
from gateway.books.ledger.queries.journal import snapshot
from gateway.books.ledger.queries.projected_balances import projected_balances
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.books.replay import promotion
from gateway.books.replay.full_replay import replay
from gateway.books.replay.rule_requirements import unmet_requirements
from gateway.books.replay.shadow import BalanceShift, Shadow, open_shadow
from gateway.cli.books import rules
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.operators.notary import Notary
from gateway.storage.database import Database
from gateway.storage.stores import control_schema
from loadtests.harness.servers import fresh_store
from tests.support.approvals import ONE, TWO, add_founders, approvals_section
from tests.support.books import payment, until
from tests.support.ledger_records import TAX_TO_US, execute_without_triggers, movement, rules_with

DECLARED = rules_with(["payment_captured"], payment_captured=TAX_TO_US)
NO_FEE = {"debit": {"provider_receivable": "amount"}, "credit": {"merchant_pending": "amount"}}
ALTER = "UPDATE transactions SET hold_days = 9 WHERE number = (SELECT max(number) FROM transactions)"
WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND classid = 7411020"


async def paid(ledger, *records):
    await ledger.append_to_books_log(*(records or payment()))
    await ledger.balances()


async def shadow_of(ledger, candidate, since_ms=0):
    async with open_shadow(ledger.books, ledger.logs, ledger.keys, candidate, since_ms) as shadow:
        await shadow.catch_up()
    return shadow.report()


async def test_a_shadow_follows_live_records_reports_what_would_differ_and_books_nothing(ledger):
    await ledger.start_poster()
    await paid(ledger, *payment(), movement("bank_charged", 5))
    async with open_shadow(ledger.books, ledger.logs, ledger.keys, DECLARED, 0) as shadow:
        await shadow.catch_up()
        await paid(ledger)
        assert await shadow.catch_up() == 2
    found = shadow.report()
    counts = {name: (each.changed, each.transactions) for name, each in found.kinds.items()}
    assert counts == {"bank_charged": (0, 1), "payment_captured": (2, 2)}
    assert (found.shifts, found.faults) == (
        [BalanceShift("deferred_fees", "usd", -72), BalanceShift("tax_withheld", "usd", 72)],
        0,
    )
    assert (await ledger.balances())["tax_withheld"] == -72

    undeclared = await shadow_of(ledger, rules_with([], payment_captured=TAX_TO_US))
    assert undeclared.faults == 3
    assert "tax_withheld -0.36 USD would be deferred_fees -2.36 USD" in undeclared.examples[1].detail
    interest = {"debit": {"equity": "amount"}, "credit": {"client_bank": "amount"}}
    unseen = await shadow_of(ledger, rules_with([], bank_charged=interest), ledger.clock.now_ms() + DAY_MS)
    assert [each.subject for each in unseen.examples] == ["bank_charged"]


@pytest.mark.parametrize(
    ("kind", "debit", "credit", "cause"),
    [
        ("payment_captured", "provider_receivable", "merchant_pending", "posts to merchant_pending"),
        ("payout_paid", "equity", "client_bank", "posts to payouts_in_transit"),
        ("bank_charged", "merchant_available", "client_bank", "posts to merchant_available"),
        ("bank_line_unexplained", "client_bank", "fee_revenue", "posts to break"),
        ("bank_charged", "provider_cost", "client_bank", "need not name one"),
        ("bank_charged", "equity", "client_bank", "equity is closed"),
    ],
)
def test_a_rule_that_the_rest_of_the_books_rely_on_cannot_change_even_if_declared(kind, debit, credit, cause):
    candidate = rules_with([kind], **{kind: {"debit": {debit: "amount"}, "credit": {credit: "amount"}}})
    assert any(its == kind and cause in why for its, why in unmet_requirements(candidate, closed={"equity"}))
    assert list(unmet_requirements(DECLARED, closed={"equity"})) == []


async def test_a_shadow_starts_at_its_time_and_a_duplicate_of_an_earlier_record_is_no_fault(ledger, postgres):
    await ledger.start_poster()
    await paid(ledger, *(old := payment()))
    await execute_without_triggers(postgres, ledger.store, ALTER)
    since_ms, ledger.clock.offset_ms = ledger.clock.now_ms() + DAY_MS, 2 * DAY_MS
    await ledger.append(*old, *payment())
    await ledger.balances()
    ledger.clock.offset_ms = 0  # a clock that goes back hides nothing
    await paid(ledger)
    recent = await shadow_of(ledger, DECLARED, since_ms)
    assert (recent.kinds["payment_captured"].transactions, recent.faults) == (2, 0)
    assert (await shadow_of(ledger, DECLARED)).faults == 1


async def test_a_record_lost_in_a_restore_bars_a_promotion_only_while_it_is_recent(ledger):
    await ledger.append(*payment())
    await ledger.start_poster()
    await ledger.balances()
    await ledger.restore(0)
    await ledger.append(*payment())
    await rewind_checkpoints(ledger.books, ledger.logs)
    ledger.clock.offset_ms = 2 * DAY_MS
    await ledger.start_poster()
    await ledger.balances()
    [fault] = (await shadow_of(ledger, DECLARED)).examples
    assert "lost when the log was restored" in fault.detail
    later = await shadow_of(ledger, DECLARED, ledger.clock.now_ms() - promotion.REPLAY_WINDOW_MS)
    assert (later.kinds["payment_captured"].transactions, later.faults) == (1, 0)


class Finance:
    def __init__(self, ledger, executor):
        self.ledger, self.executor = ledger, executor

    def open_stores(self):
        return contextlib.nullcontext((self.ledger.books, self.ledger.logs))

    async def propose(self, candidate, proposer=ONE):
        return (
            await promotion.propose(
                self.executor, self.open_stores, self.ledger.keys, proposer, candidate, "The tax is ours"
            )
        )[0]

    async def approve(self, proposal, approver=TWO):
        return (
            await self.executor.approve(
                approver, proposal.id, promotion.promotion_action(self.open_stores, self.ledger.keys)
            )
        )[1]

    async def in_force(self):
        return await versions.last_activated(self.ledger.books)


@pytest.fixture
async def finance(ledger, postgres, tmp_path):
    settings = Settings("sandbox", approvals=approvals_section(tmp_path))
    schema, signer = control_schema(settings), Notary(settings)
    async with Database(await fresh_store(postgres, schema), schema) as control:
        await add_founders(control, signer)
        ledger.keys = signer.public_keys
        await ledger.start_poster()
        await paid(ledger)
        yield Finance(ledger, ApprovalExecutor(control, ledger.books, signer))


async def test_a_promotion_takes_two_finance_operators_and_changes_only_what_is_posted_next(ledger, finance):
    for candidate, proposer, why in (
        (DECLARED, replace(ONE, roles=("routing",)), "finance role"),
        (rules_with([], payment_captured=TAX_TO_US), ONE, "`changes` does not name it"),
        (rules_with(["payment_captured"], payment_captured=NO_FEE), ONE, "posts to merchant_pending"),
        (default_rulebook(), ONE, "in force already"),
    ):
        with pytest.raises(Refusal, match=why):
            await finance.propose(candidate, proposer)
    proposal, overtaken = await finance.propose(DECLARED), await finance.propose(rules_with(["dispute_won"]))
    words = promotion.describe(proposal.read(promotion.Promotion))
    assert "then: credit deferred_fees fee + tax; credit merchant_pending amount - fee - tax; debit" in words
    with pytest.raises(Refusal, match="different operator"):
        await finance.approve(proposal, ONE)
    assert await finance.in_force() == default_rulebook().version
    assert (await finance.approve(proposal)).done
    with pytest.raises(Refusal, match="Propose it again"):
        await finance.approve(overtaken)
    await paid(ledger)
    used = [row[0] for row in await ledger.books.fetch("SELECT rules FROM transactions ORDER BY number")]
    assert used == [default_rulebook().version, DECLARED.version]
    assert [each.state for each in await versions.list_versions(ledger.books, ledger.keys)] == [
        "replaced",
        "in force",
        "unused",
    ]
    assert (await replay(ledger.books, ledger.logs)).differences == 0

    # What an earlier promotion of the same day changed is not the next one's to declare.
    assert (await finance.approve(await finance.propose(rules_with([], payment_captured=TAX_TO_US)))).done
    assert [each async for each in promotion.promotions_were_approved(ledger.books, ledger.keys)] == []
    await versions.activate(ledger.books, DECLARED.version, "prop_forged")
    assert [each.subject async for each in promotion.promotions_were_approved(ledger.books, ledger.keys)] == [
        DECLARED.version
    ]


async def test_the_poster_uses_no_rules_that_two_operators_did_not_sign_for(ledger, finance):
    assert (await finance.approve(await finance.propose(DECLARED))).done
    true = await ledger.books.value("SELECT evidence::text FROM approvals")
    [proposal] = await ledger.books.value("SELECT array_agg(proposal) FROM approvals")
    await versions.register(ledger.books, theirs := rules_with(["payment_captured"], payment_captured=NO_FEE))
    edited = true.replace(proposal, "prop_edited").replace(DECLARED.version, theirs.version)
    for name, evidence in {"prop_unnamed": None, "prop_copied": true, "prop_edited": edited}.items():
        if evidence:
            sql = "INSERT INTO approvals VALUES ($1, $2, $3::text::json, true, '', 0)"
            await ledger.books.fetch(sql, name, versions.PROMOTION, evidence)
        await versions.activate(ledger.books, theirs.version, name)
        await paid(ledger)
    used = [row[0] for row in await ledger.books.fetch("SELECT rules FROM transactions ORDER BY number")]
    assert used == [default_rulebook().version, *[DECLARED.version] * 3]
    states = [each.state for each in await versions.list_versions(ledger.books, ledger.keys)]
    assert states == ["replaced", "in force", "unapproved"]
    # Or an approver would be shown only what differs from the forged version.
    assert (await shadow_of(ledger, theirs)).in_force == DECLARED.version
    assert len([each async for each in promotion.promotions_were_approved(ledger.books, ledger.keys)]) == 3
    assert (await replay(ledger.books, ledger.logs)).differences == 0


async def test_projected_balances_ignore_rules_that_nobody_approved(ledger):
    hidden = {"debit": {"provider_cost": "amount"}, "credit": {"break": "amount"}}
    for rulebook in (default_rulebook(), rules_with(["bank_charged"], bank_charged=hidden)):
        await versions.register(ledger.books, rulebook)
        await versions.activate(ledger.books, rulebook.version, None if rulebook is default_rulebook() else "prop_none")
    async with ledger.books.transaction() as connection:
        await books_log.append(connection, [movement("bank_charged", 5)])
    async with snapshot(ledger.books) as connection:
        projected = await projected_balances(connection, ledger.keys)
    assert {account: balance for (account, _, _), balance in projected.items()} == {
        "bank_charges": 5,
        "client_bank": -5,
    }


async def test_the_replay_must_pass_for_all_that_is_posted_up_to_the_activation(ledger, finance, postgres, monkeypatch):
    proposal, catch_up, rounds = await finance.propose(DECLARED), Shadow.catch_up, []

    async def racing(shadow):
        rounds.append(await catch_up(shadow))
        if len(rounds) == 1:  # just as the first replay has passed
            await paid(ledger)
            await execute_without_triggers(postgres, ledger.store, ALTER)
        else:
            await ledger.append_to_books_log(*payment())
            await until(lambda: ledger.books.value(WAITING))  # the poster is held
        return rounds[-1]

    monkeypatch.setattr(Shadow, "catch_up", racing)
    outcome = await finance.approve(proposal)
    assert (outcome.done, "hold_days: 9" in outcome.message, rounds) == (False, True, [2, 2])
    assert await finance.in_force() == default_rulebook().version
    assert (await ledger.balances())["tax_withheld"] == -108


def test_a_file_as_an_editor_saves_it_is_the_same_version_and_a_bad_one_says_why(tmp_path, capsys):
    file, text = tmp_path / "rules.toml", default_rulebook().text
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    rules.check(file)
    assert default_rulebook().version in capsys.readouterr().out
    for content, status, said in (
        (text.encode("utf-16"), 2, "not UTF-8"),
        (b"[rules", 2, "cannot be read"),
        (text.replace('"amount - fee - tax"', '"amount - fee"', 1).encode(), 1, "does not balance"),
        (text.partition("[rules.refund_created]")[0].encode(), 1, "no rule for"),
        (rules_with([], payment_captured=NO_FEE).text.encode(), 1, "cannot be put in force"),
    ):
        file.write_bytes(content)
        with pytest.raises(typer.Exit) as raised:
            rules.check(file)
        assert (raised.value.exit_code, said in capsys.readouterr().err) == (status, True)
