"""`tillgate books close` and `closes`, and the commands that follow a restore."""

import msgspec

from gateway.backoffice.books_actions import books_actions
from gateway.books.approvals.executor import open_executor
from gateway.books.closing.cash_position import CashPosition
from gateway.books.closing.daily_close import DailyClose, closing_balances, recent_closes, run_daily_close
from gateway.books.ledger.input.logs import open_logs
from gateway.books.recovery import reopening, restore_hold
from gateway.cli import identity, times
from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.books.unproved import fail_unproved
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.shell import AsJson, fail, group, report
from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import books_database

app = group()


@audited_read(app, "close", FINANCE, unmasked="name")
async def close_books(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Close every finished day, and prove the books against the bank. Exits with 1 if they are not proved."""
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "books.close", "yesterday", {})
    now_ms = await times.now_ms(settings)
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        daily_close = await run_daily_close(books, logs, settings, now_ms)
        balances = await closing_balances(books, daily_close.through)
    lines = [f"Trial balance at the end of {daily_close.through}" + ("" if balances else ": empty")]
    lines += _columns([(each.name, each.balance, each.currency) for each in balances if each.balance])
    for position in daily_close.proof.positions:
        lines += ["", f"Cash position in {position.currency.upper()}", *_columns(_figures(position))]
    lines += ["", f"Closed through {daily_close.through}, {'and' if daily_close.proof.proved else 'but not'} proved."]
    report(_as_json(daily_close) | {"trial_balance": balances}, as_json, "\n".join(lines))
    if not daily_close.proof.proved:
        fail_unproved(settings, "no payout will run", daily_close.proof.reasons)


@audited_read(app, "closes", FINANCE)
async def list_closes(settings: Settings, limit: Limit = 10, as_json: AsJson = False) -> None:
    """List the latest closes, each with its verdict. --json has their cash positions."""
    async with books_database(settings) as books:
        closes = await recent_closes(books, limit)
    lines = [
        f"{iso(each.at_ms)}  through {each.through}  "
        + ("proved" if each.proof.proved else f"not proved: {' '.join(each.proof.reasons)}")
        for each in closes
    ]
    report({"closes": [*map(_as_json, closes)]}, as_json, "\n".join(lines) or "The books have not been closed yet.")


@audited_change(app, "restored")
async def declare_restore(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Close books that were restored together with all their witnesses. Payouts then wait for `books resume`."""
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "books.restored", "books", {})
    async with books_database(settings, bulk=True) as books:
        await restore_hold.detect_books_restore(books, settings, now_ms := await times.now_ms(settings))
        await restore_hold.record_restores(books, now_ms, declared=True)
        restore = await restore_hold.latest_unresolved_restore(books, settings)
    day = restore and restore.paid_by
    report({"statement_needed_for": day}, as_json, f"No payout will run before a statement covers {day}.")


@audited_read(app, "nothing-lost", FINANCE, needs_case=True)
async def nothing_lost(settings: Settings, reason: Reason = "", actor: As = None, as_json: AsJson = False) -> None:
    """After a synchronous standby was promoted, propose that payouts go on. A second finance operator must approve."""
    async with open_executor(settings) as executor:
        proposer, action = (
            await identity.authenticate_operator(executor.control, actor),
            reopening.nothing_lost_action(settings),
        )
        claim = await reopening.build_no_loss_claim(executor, settings, await times.now_ms(settings))
        proposal = await executor.propose(proposer, action, claim, reason)
    identity.report_proposal(proposal.id, as_json, action.describe(claim))


@audited_read(app, "resume", FINANCE, needs_case=True)
async def resume(settings: Settings, reason: Reason = "", actor: As = None, as_json: AsJson = False) -> None:
    """Put back what restored books have lost, and propose that payouts go on. A second operator must approve."""
    async with open_executor(settings) as executor:
        proposer, action = (
            await identity.authenticate_operator(executor.control, actor),
            reopening.resume_action(settings),
        )
        await identity.record_action(settings, actor, OperatorRole.FINANCE, "store.recover", "books", {})
        found = await reopening.recover_from_receipts(
            executor, settings, books_actions(settings), await times.now_ms(settings)
        )
        recovery = await reopening.build_recovery_claim(executor, settings, found)
        try:
            proposal = await executor.propose(proposer, action, recovery, reason)
        except Refusal as refusal:
            fail("\n".join([str(refusal), *reopening.describe_progress(recovery)]))
    identity.report_proposal(proposal.id, as_json, action.describe(recovery))


def _as_json(daily_close: DailyClose) -> dict[str, object]:
    positions = [msgspec.structs.asdict(each) | {"difference": each.difference} for each in daily_close.proof.positions]
    verdict = {
        "closed_through": daily_close.through,
        "proved": daily_close.proof.proved,
        "reasons": daily_close.proof.reasons,
    }
    return verdict | {"at": iso(daily_close.at_ms), "scheduled": daily_close.scheduled, "cash": positions}


def _figures(position: CashPosition) -> list[tuple[str, int, str]]:
    figures = {
        "client cash in the books": position.ledger,
        "approved, and still to leave the bank": position.leaving or None,
        "approved since the statement": position.arriving or None,
        "client cash at the bank": position.bank,
        "difference": None if position.bank is None else position.difference,
        "available to merchants": position.available,
        "payouts in transit": position.in_transit,
    }
    return [(label, amount, position.currency) for label, amount in figures.items() if amount is not None]


def _columns(rows: list[tuple[str, int, str]]) -> list[str]:
    width = max((len(label) for label, _, _ in rows), default=0)
    return [f"  {label:<{width}}  {format_money(amount, currency):>20}" for label, amount, currency in rows]
