"""The two dual-control actions that reopen restored books: `books nothing-lost` and `books resume`.

The first claims that nothing was lost, and the second that all of it has been put back. Receipts can be lost too, with
the machine that held them. So to resume, the bank must also have had time to pay, its statements must cover that day,
and they must show no unexplained debit.
"""

from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial
from typing import Any

from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.executor import ApprovalExecutor
from gateway.books.bank import line_matching, outstanding_items, store
from gateway.books.payouts.screening import review_queue
from gateway.books.payouts.sending import outbox
from gateway.books.payouts.sending.staging import open_staging
from gateway.books.recovery import approvals, instructions, restore_hold
from gateway.books.recovery.approvals import Waiver
from gateway.books.recovery.receipt_store import MissingRecords, ReceiptStore, sync_with_bank_folder
from gateway.books.recovery.receipts import FileReceipt
from gateway.books.recovery.restore_hold import BooksRestore, NoLossClaim, Resumption
from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import Settings, required
from gateway.events.approvals import Approval
from gateway.operators.signatures import public_keys
from gateway.storage.connection import Connection
from gateway.storage.restores.losses import has_loss_since, intact_until_ms, open_losses, reopen_store
from gateway.storage.stores import control_database

# These causes show only that the books are a copy. Any other means that a witness has seen something that they lack.
_COPY_CAUSES = (
    "it was restored, or a standby was promoted",
    "it was restored from a dump",
    "an operator declared it restored",
)

# A post-dated statement counts only up to the day on which it was imported.
_STATED_THROUGH = """
SELECT least(through, (to_timestamp(taken_ms / 1000) AT TIME ZONE 'UTC')::date)
FROM unnest($1::text[]) AS currency LEFT JOIN (
    SELECT DISTINCT ON (currency) * FROM bank_statements WHERE leads ORDER BY currency, number DESC
) AS latest USING (currency)
"""
_UNEXPLAINED_DEBITS = "SELECT count(*) FROM breaks WHERE state = 'open' AND origin = 'bank' AND amount < 0"
# The staging folder may have come back with the books, and hold a copy of a file that has left since.
_COUNT_AS_SENT = "UPDATE instruction_files SET state = 'sent' WHERE state = 'committed'"


class RecoveryResult(Struct, frozen=True):
    restore: BooksRestore
    missing: MissingRecords  # before this recovery
    files: list[FileReceipt]  # that have been put back since the books were closed
    waivers: list[Waiver]


class RecoveryClaim(Resumption, frozen=True):
    """The content of a proposal to resume payouts."""

    currencies: list[str]  # those that have a client account
    files: tuple[str, ...] = ()  # that were put back, in words
    waivers: tuple[Waiver, ...] = ()
    receipts_doubted: bool = False  # the control store was restored too


def reason_to_wait(restore: BooksRestore, stated_through: Sequence[date | None], unexplained_debits: int) -> str | None:
    """Why the books may still lack something that was paid. `stated_through` has a day for each client account."""
    if any(each is None or each < restore.paid_by for each in stated_through):
        return f"Every client account needs a statement that covers {restore.paid_by}."
    if unexplained_debits:
        return (
            f"Debits at the bank that nothing explains: {unexplained_debits}. Find any that recovery leaves with "
            "`tillgate breaks list`, and resolve a lost payout to its merchant's available balance."
        )
    return None


async def describe_hold(connection: Connection, restore: BooksRestore, currencies: Sequence[str]) -> str:
    step = (
        await _read_reason_to_wait(connection, restore, currencies)
        or "Two operators must now agree to `tillgate books resume`."
    )
    return (
        f"The books were restored or promoted, as was seen at {iso(restore.noticed_ms)}, and may lack payouts. "
        f"`tillgate restores recover books` lists them and puts them back. {step}"
    )


async def build_no_loss_claim(executor: ApprovalExecutor, settings: Settings, now_ms: int) -> NoLossClaim:
    await restore_hold.detect_books_restore(executor.books, settings, now_ms, at_the_bank=True)
    *earlier, latest = await _require_closed(executor, settings)
    return NoLossClaim(latest.number, latest.id, latest.noticed_ms, tuple(earlier))


async def recover_from_receipts(
    executor: ApprovalExecutor, settings: Settings, actions: Iterable[BooksAction[Any]], now_ms: int
) -> RecoveryResult:
    """Puts back every missing file and approval that has a receipt. Safe to repeat."""
    books, control = executor.books, executor.control
    await sync_with_bank_folder(settings, control, books)
    await restore_hold.detect_books_restore(books, settings, now_ms)
    closed = await _require_closed(executor, settings)
    missing = await ReceiptStore(settings, control, books).find_missing()
    await books.fetch(_COUNT_AS_SENT)
    for file in missing.files:
        await instructions.reinstate(books, file, now_ms)
    waivers = await approvals.execute_again(executor, missing.approvals, actions, public_keys(settings))
    async with store.lock_statements(books) as connection:
        await line_matching.match_late_corrections(connection, now_ms)
        await line_matching.match_late_instructions(connection, now_ms)
    async with open_staging(required(settings.bank, "bank")) as staging:
        await outbox.report_still_staged(books, staging)
    return RecoveryResult(closed[-1], missing, await instructions.recovered_since(books, closed[0].number), waivers)


async def build_recovery_claim(executor: ApprovalExecutor, settings: Settings, result: RecoveryResult) -> RecoveryClaim:
    files = [
        f"{each.id}, with {len(each.instructions)} transfers of "
        + format_money(sum(one.amount for one in each.instructions), each.currency)
        for each in result.files
    ]
    kept_ms = intact_until_ms(await open_losses(executor.books))
    currencies = sorted(required(settings.bank, "bank").client_accounts)
    is_doubted = await has_loss_since(executor.control, kept_ms)
    return RecoveryClaim(result.restore, currencies, tuple(files), tuple(result.waivers), is_doubted)


def nothing_lost_action(settings: Settings) -> BooksAction[NoLossClaim]:
    check = partial(_check_no_loss, settings)
    return BooksAction(
        restore_hold.NOTHING_LOST, NoLossClaim, _describe_no_loss, check, _reopen, outlives_restore=False
    )


def resume_action(settings: Settings) -> BooksAction[RecoveryClaim]:
    check = partial(_check_recovery, settings)
    return BooksAction(
        restore_hold.RESUMPTION, RecoveryClaim, _describe_recovery, check, _resume, outlives_restore=False
    )


def describe_progress(recovery: RecoveryClaim) -> list[str]:
    return [*(f"Put back as sent: {each}." for each in recovery.files), *map(_describe_waiver, recovery.waivers)]


def _describe_waiver(waiver: Waiver) -> str:
    held = ", ".join(approvals.affected_payees(waiver.approval))
    words = f"{waiver.approval.proposal} could not be carried out again. {waiver.why}\n  {waiver.words}"
    return f"{words}\n  Without it, a break holds the payouts of: {held}." if held else words


async def _require_closed(executor: ApprovalExecutor, settings: Settings) -> list[BooksRestore]:
    if not (closed := await restore_hold.unresolved_restores(executor.books, settings)):
        raise Refusal(None, "No restore or promotion is holding the payouts.")
    return closed


async def _read_reason_to_wait(connection: Connection, restore: BooksRestore, currencies: Sequence[str]) -> str | None:
    stated = await connection.fetch(_STATED_THROUGH, currencies)
    return reason_to_wait(restore, [day for (day,) in stated], await connection.fetchval(_UNEXPLAINED_DEBITS))


def _describe_no_loss(claim: NoLossClaim) -> str:
    times = " and ".join(dict.fromkeys(iso(each.noticed_ms) for each in claim.restores))
    return f"Let payouts go on after the restore or promotion seen at {times}, because the books lost nothing in it."


def _describe_recovery(recovery: RecoveryClaim) -> str:
    restore = recovery.restore
    parts = [
        f"Let payouts go on after the restore or promotion seen at {iso(restore.noticed_ms)}, because the books have "
        f"all that the bank paid through {restore.paid_by} from {len(recovery.currencies)} client accounts. Every "
        "payout and sweep that they show as unsent is canceled.",
        *describe_progress(recovery),
    ]
    if recovery.receipts_doubted:
        parts.append(
            "The control store went back too, so only the receipts in folders were left. Agree only if the bank holds "
            "no other file of ours, and every change of a merchant's account since the backup is in the books."
        )
    return "\n".join(parts)


async def _still_missing(settings: Settings, connection: Connection, restore: BooksRestore) -> MissingRecords:
    """Refuses unless `restore` is the latest."""
    latest = await restore_hold.latest_unresolved_restore(connection, settings)
    if latest != restore or await connection.fetchval("SELECT run FROM lost_runs EXCEPT SELECT id FROM restores"):
        raise Refusal(None, "That is no longer the restore which holds the payouts.")
    async with control_database(settings, bulk=True) as control:
        return await ReceiptStore(settings, control, connection).find_missing()


async def _check_no_loss(settings: Settings, connection: Connection, claim: NoLossClaim) -> None:
    missing = await _still_missing(settings, connection, claim.restores[-1])
    if missing or any(each.cause not in _COPY_CAUSES for each in await open_losses(connection)):
        raise Refusal(None, "A witness shows that the books did lose something. Use `tillgate books resume`.")
    if claim.restores != await restore_hold.unresolved_restores(connection, settings):
        raise Refusal(None, "An earlier restore holds the payouts too. Propose it again.")


async def _check_recovery(settings: Settings, connection: Connection, recovery: RecoveryClaim) -> None:
    missing = await _still_missing(settings, connection, recovery.restore)
    if missing.files or [each.approval for each in missing.approvals] != [each.approval for each in recovery.waivers]:
        why: str | None = "What the books lack is not as this proposal describes it. Run `tillgate books resume`."
    elif missing.lists:
        why = "The books have lost a sanctions list. Import it again, or a later one, with `tillgate sanctions import`."
    else:
        why = await _read_reason_to_wait(connection, recovery.restore, recovery.currencies)
    if why:
        raise Refusal(None, f"Payouts cannot go on yet. {why}")


async def _reopen(connection: Connection, latest: BooksRestore, approval: Approval, _now_ms: int) -> str:
    rows = await connection.fetch("SELECT id::text FROM restores WHERE number <= $1", latest.number)
    await reopen_store(connection, [each for (each,) in rows], approval)
    return "Payouts may go on."


async def _resume(connection: Connection, recovery: RecoveryClaim, approval: Approval, now_ms: int) -> str:
    """Cancels all that is unsent. It may have been sent with no receipt, and its debit resolved as a break."""
    payouts, sweeps = (
        await review_queue.cancel_unsent(connection, now_ms),
        await outstanding_items.cancel_sweeps(connection, now_ms),
    )
    await approvals.waive(connection, recovery.waivers, min(recovery.currencies, default="usd"), now_ms)
    reopened = await _reopen(connection, recovery.restore, approval, now_ms)
    return f"{reopened} Payouts canceled: {payouts}. Sweeps canceled, each with a break to resolve: {sweeps}."
