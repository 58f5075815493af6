"""Imports one of the bank's files, whole or not at all. The file is archived either way."""

import asyncio
import hashlib
from collections.abc import Sequence

from msgspec import Struct

from gateway.books.bank import store
from gateway.books.bank.formats.detection import check_size, read_bank_file
from gateway.books.bank.formats.model import StatusReport, UnreadableBankFile
from gateway.books.bank.rejections import apply_status_report
from gateway.books.bank.statement_import import StatementImporter, StatementResult
from gateway.core.errors import Refusal
from gateway.core.settings import Bank
from gateway.storage.database import Database


class BankImportResult(Struct, frozen=True, kw_only=True):
    """The counts are of what this import changed, so a repeat has none."""

    sha256: str
    format: str
    statements: Sequence[StatementResult] = ()
    deposits: int = 0
    payouts: int = 0
    returns: int = 0
    rejections: int = 0
    corrections: int = 0
    charges: int = 0
    breaks: int = 0
    pending: int = 0  # entries that the bank has not booked yet


async def import_bank_file(
    books: Database, bank: Bank, name: str, content: bytes, now_ms: int, *, replacing: bool = False
) -> BankImportResult:
    """Raises UnreadableBankFile or Refusal, having posted nothing. Open `books` with `bulk`."""
    check_size(len(content))
    sha256 = hashlib.sha256(content).hexdigest()
    await store.archive_file(books, sha256, name, content, now_ms)
    try:
        document = await asyncio.to_thread(read_bank_file, content)
        async with store.lock_statements(books) as connection:
            await connection.execute("UPDATE bank_files SET imported = true, refused = NULL WHERE sha256 = $1", sha256)
            if isinstance(document, StatusReport):
                rejections, breaks = await apply_status_report(connection, document, now_ms)
                return BankImportResult(sha256=sha256, format="pain.002", rejections=rejections, breaks=breaks)
            importer = StatementImporter(connection, bank, now_ms)
            await importer.import_statements(sha256, document, replacing=replacing)
    except (UnreadableBankFile, Refusal) as error:
        await books.fetch("UPDATE bank_files SET refused = $2 WHERE sha256 = $1 AND NOT imported", sha256, str(error))
        raise
    counts = {f"{meaning}s": count for meaning, count in importer.counts.items()}
    pending = sum(each.pending for each in document)
    return BankImportResult(
        sha256=sha256, format=document[0].format, statements=importer.results, pending=pending, **counts
    )
