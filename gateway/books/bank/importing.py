"""Imports one of the bank's files, whole or not at all. The file is kept either way."""

import asyncio
import hashlib
from collections.abc import Sequence

from msgspec import Struct

from gateway.books.bank import store
from gateway.books.bank.documents import Rejection, StatusReport, UnreadableFile
from gateway.books.bank.files import check_size, read_file
from gateway.books.bank.statements import Intake, Outcome
from gateway.books.breaks import NewBreak, open_breaks
from gateway.books.payouts import news
from gateway.core.errors import Refusal
from gateway.core.settings import Bank
from gateway.storage.database import Database
from gateway.storage.schema import Connection


class Imported(Struct, frozen=True, kw_only=True):
    """The counts are of what this import changed, so a repeat has none."""

    sha256: str
    format: str
    statements: Sequence[Outcome] = ()
    deposits: int = 0
    payouts: int = 0
    returns: int = 0
    rejections: int = 0
    corrections: int = 0
    charges: int = 0
    breaks: int = 0
    pending: int = 0  # entries that the bank has not booked yet


async def import_file(
    books: Database, bank: Bank, name: str, content: bytes, now_ms: int, *, replacing: bool = False
) -> Imported:
    """Raises UnreadableFile or Refusal, having changed nothing. `books` is opened bulk."""
    check_size(len(content))
    sha256 = hashlib.sha256(content).hexdigest()
    await store.keep_file(books, sha256, name, content, now_ms)
    try:
        document = await asyncio.to_thread(read_file, content)
        async with store.turn(books) as connection:
            await connection.execute("UPDATE bank_files SET imported = true, refused = NULL WHERE sha256 = $1", sha256)
            if isinstance(document, StatusReport):
                return await _hear_report(connection, sha256, document, now_ms)
            intake = Intake(connection, bank, now_ms)
            await intake.take(sha256, document, replacing=replacing)
    except (UnreadableFile, Refusal) as error:
        await books.fetch("UPDATE bank_files SET refused = $2 WHERE sha256 = $1 AND NOT imported", sha256, str(error))
        raise
    counts = {f"{meaning}s": count for meaning, count in intake.counts.items()}
    pending = sum(each.pending for each in document)
    return Imported(sha256=sha256, format=document[0].format, statements=intake.outcomes, pending=pending, **counts)


async def _hear_report(connection: Connection, sha256: str, report: StatusReport, now_ms: int) -> Imported:
    rejected: dict[str, Rejection] = {}
    for each in report.rejections:
        keys = [each.end_to_end.upper()] if each.end_to_end else await news.keys_in_file(connection, each.message)
        for key in keys or [each.message]:
            rejected.setdefault(key, each)
    if rejected and not await news.keys_in_file(connection, report.message):
        raise Refusal("report_not_ours", f"It answers {report.message}, which is no instruction that we have sent.")
    waiting = {each.key: each for each in await news.pending_in_file(connection, report.message)}
    heard = await news.hear(
        connection, [news.Rejected(key, why.code, why.reason) for key, why in rejected.items()], now_ms
    )
    strangers = {
        f"rejected_{hashlib.sha256(f'{report.message} {key}'.encode()).hexdigest()[:16]}": key
        for key, recognised in zip(rejected, heard, strict=True)
        if not recognised
    }
    for (known,) in await connection.fetch("SELECT id FROM breaks WHERE id = ANY($1::text[])", list(strangers)):
        strangers.pop(known, None)
    currency = await _currency_of(connection, report.message) if strangers else ""
    cause = "The bank rejected an instruction that is no payout. If it was a sweep, undo that with an adjustment."
    breaks = []
    for name, key in strangers.items():
        said = f"{report.message}, {key}: {rejected[key].code} {rejected[key].reason}"
        breaks.append(NewBreak(name, "bank", "", currency, 0, cause, said, about=key))
    await open_breaks(connection, breaks, now_ms)
    return Imported(sha256=sha256, format="pain.002", rejections=len(waiting.keys() & rejected), breaks=len(breaks))


async def _currency_of(connection: Connection, message: str) -> str:
    """An instruction file is in one currency."""
    sql = "SELECT substring(encode(body, 'escape') FROM 'Ccy=\"([A-Z]{3})\"') FROM instruction_files WHERE id = $1"
    return str(await connection.fetchval(sql, message)).lower()
