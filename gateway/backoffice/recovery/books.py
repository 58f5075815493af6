"""`restores recover books`: puts back what the receipts show, and reports each payout, approval and list."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from gateway.backoffice.books_actions import books_actions
from gateway.backoffice.recovery.report_line import ReportLine
from gateway.books.approvals.executor import execution_result, open_executor
from gateway.books.recovery import approvals, instructions, reopening
from gateway.core.clock import iso
from gateway.core.settings import Settings
from gateway.storage.business_time import read_clock
from gateway.storage.database import Database

_IMPORT_STATEMENTS = "Import the bank's statements and reports since then."


async def recover_books(settings: Settings, books: Database) -> AsyncIterator[ReportLine]:
    async with open_executor(settings) as executor:
        now_ms = (await read_clock(executor.control)).now_ms()
        result = await reopening.recover_from_receipts(executor, settings, books_actions(settings), now_ms)
    lines = []
    for file in result.files:
        statuses = await instructions.statuses_by_key(books, file)
        for each in file.instructions:
            merchant, kind = (each.payout.merchant, "payout") if each.payout else (None, "sweep")
            sent = f"It was sent in {file.id} at {iso(file.made_ms)}, with the key {each.key}."
            if status := statuses.get(each.key):
                line = ReportLine(
                    merchant, each.subject, kind, "recovered", sent, _IMPORT_STATEMENTS if status == "pending" else ""
                )
            else:
                line = ReportLine(merchant, each.subject, kind, "unrecovered", sent, "See `tillgate breaks list`.")
            lines.append(replace(line, amount=each.amount, currency=file.currency))
    waivers = {each.approval.proposal: each for each in result.waivers}
    for approval in (each.approval for each in result.missing.approvals if each.done):
        if waiver := waivers.get(approval.proposal):
            held = ", ".join(approvals.affected_payees(approval))
            to_do = f"Mend that and run this again, or resume without it{held and f', which holds {held}'}."
            lines.append(ReportLine(None, approval.proposal, approval.kind, "unrecovered", waiver.why, to_do))
        elif outcome := await execution_result(books, approval.proposal):
            lines.append(ReportLine(None, approval.proposal, approval.kind, "recovered", outcome.message))
    for one in result.missing.lists:
        imported, to_do = f"It was imported at {iso(one.imported_ms)}.", "Import it again, or a later one."
        lines.append(ReportLine(None, one.digest, "sanctions list", "unrecovered", imported, to_do))
    for line in sorted(lines, key=lambda each: each.merchant or ""):
        yield line
