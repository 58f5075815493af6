"""For `audit`: reports each instruction, approval or sanctions list that has a receipt and is not in the books."""

from collections.abc import AsyncIterator, Iterator

from gateway.books.recovery.receipt_store import MissingRecords, find_missing_records
from gateway.books.recovery.receipts import describe_instruction
from gateway.core.clock import iso
from gateway.core.findings import Finding
from gateway.core.settings import Settings
from gateway.storage.database import Database


def findings_of(missing: MissingRecords) -> Iterator[Finding]:
    for file in missing.files:
        for each in file.instructions:
            yield Finding("instruction_lost", each.subject, f"the books lack {describe_instruction(file, each)}")
    for approval in (each.approval for each in missing.approvals):
        what = f"this {approval.kind}, approved at {iso(approval.approved_ms)}"
        yield Finding("approval_lost", approval.proposal, f"the books lack {what}")
    for one in missing.lists:
        yield Finding("list_lost", one.digest, f"the books lack the sanctions list imported at {iso(one.imported_ms)}")


async def nothing_is_lost(settings: Settings, control: Database, books: Database) -> AsyncIterator[Finding]:
    for finding in findings_of(await find_missing_records(settings, control, books)):
        yield finding
