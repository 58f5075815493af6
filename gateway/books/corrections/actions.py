"""The actions for the five kinds of correction: what the approver sees, what is checked, and what is appended."""

from functools import partial

from gateway.books.approvals.action import BooksAction
from gateway.books.breaks import register
from gateway.books.corrections.fee_sweeps import SweepLimit, read_sweep_limit
from gateway.books.corrections.history import executed_corrections
from gateway.books.ledger.chart_of_accounts import full_account_name
from gateway.books.ledger.input import books_log
from gateway.books.ledger.input.logs import open_logs
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.transaction import PostedBatch
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.events.approvals import Approval, ClearedBreak, Correction
from gateway.events.books_records import CorrectionRecord, RecordSubject
from gateway.operators.signatures import public_keys
from gateway.storage.connection import Connection
from gateway.storage.stores import books_database

_HEADINGS = {
    corrections.ADJUSTMENT: "An adjustment.",
    corrections.RESOLUTION: "A break's resolution.",
    corrections.OPENING_BALANCE: "An opening balance: our own money, in the client account before these books began.",
    corrections.TOP_UP: "A top-up: our own money, paid into the client account.",
    corrections.SWEEP: "A sweep of fees and tax. The bank will be told to move it to the operating account.",
}


def correction_actions(settings: Settings) -> dict[str, BooksAction[Correction]]:
    return {
        kind: BooksAction(
            kind, Correction, partial(describe_correction, kind), partial(_check, settings, kind), _execute
        )
        for kind in corrections.KINDS
    }


def describe_correction(kind: str, correction: Correction) -> str:
    lines = [_HEADINGS[kind]]
    if clears := correction.clears:
        lines += [f"It clears {clears.id}, of {format_money(clears.amount, correction.currency)}:"]
        lines += [f"  {clears.cause}", f"  {clears.line}"]
    lines.append("It posts:" if correction.lines else "It posts nothing.")
    for line in correction.lines:
        side, money = "debit " if line.amount > 0 else "credit", format_money(abs(line.amount), correction.currency)
        lines.append(f"  {side}  {money:>18}  {full_account_name(line.account, line.holder)}")
    return "\n".join(lines)


def cleared_break(found: register.Break) -> ClearedBreak:
    return ClearedBreak(found.number, found.id, found.amount, found.cause, found.line)


async def current_sweep_limit(settings: Settings, currency: str) -> SweepLimit:
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        return await read_sweep_limit(books, logs, public_keys(settings), currency)


def require_within_limit(limit: SweepLimit, amount: int, currency: str) -> None:
    if not 0 < amount <= limit.sweepable:
        most, accrued, spare = (format_money(each, currency) for each in (limit.sweepable, limit.accrued, limit.spare))
        raise Refusal(
            None,
            f"At most {most} can be swept. Fees and tax, less costs and earlier sweeps, come to {accrued}, "
            f"and the client account has {spare} beyond what it holds for others.",
        )


async def require_executed_approval(connection: Connection, batch: PostedBatch) -> None:
    """The poster's hook that parks a correction whose approval is correctly signed, but void.

    Without it, a sweep that was voided for exceeding its limit could be copied into the log by hand and posted.
    """
    for each in batch.transactions:
        if each.fact.kind == corrections.FACT_KIND:
            await connection.execute("SELECT carried_out_content($1)", each.fact.subject)


async def _check(settings: Settings, kind: str, connection: Connection, correction: Correction) -> None:
    currency = correction.currency
    if problems := corrections.find_problems(kind, correction):
        raise Refusal(None, " ".join(problems))
    closed = "SELECT min(name) FROM accounts WHERE NOT open AND name = ANY($1::text[])"
    if account := await connection.fetchval(closed, [line.account for line in correction.lines]):
        raise Refusal(None, f"The account {account} is closed.")
    if correction.clears:
        found = await register.lock_break(connection, correction.clears.number)
        found.require_open()
        if (cleared_break(found), found.currency) != (correction.clears, currency):
            raise Refusal(None, f"The break {found.id} is not as this proposal describes it.")
    elif kind == corrections.OPENING_BALANCE:
        for each in await executed_corrections(connection, kind):
            if each.correction.currency == currency:
                message = f"{each.approval.proposal} gave {currency.upper()} its opening balance. Adjust it, or top up."
                raise Refusal(None, message)
    elif kind == corrections.SWEEP:
        # The approvals' lock is held, so every earlier sweep is committed and counts.
        require_within_limit(
            await current_sweep_limit(settings, currency), corrections.total_debits(correction), currency
        )


async def _execute(connection: Connection, correction: Correction, approval: Approval, now_ms: int) -> str:
    if correction.lines:
        record = CorrectionRecord(
            subject=RecordSubject(approval.proposal, 1, corrections.merchant_of(correction)),
            approval=approval,
            at_ms=now_ms,
        )
        await books_log.append(connection, [record])
    if correction.clears:
        await register.mark_resolved(connection, correction.clears.number, approval.proposal)
    return describe_correction(approval.kind, correction)
