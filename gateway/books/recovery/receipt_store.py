"""Stores receipts outside the books, and finds the records that the books lack.

Receipts always go to the control store. They also go to two folders, in case both stores are restored from one backup.
One is beside this host's watermarks file. The other is in the staging folder at the bank, which survives the restore of
a whole machine, and gets only instruction files and changes of account, which the bank sees anyway.

`gateway.storage.changes` also stores copies outside a store, but makes them after the fact from a trigger's rows, and
only for the control store and the shards. A file's receipt must be saved *before* the file is sent, and receipts are
compared with the books all the time, because a missing record is itself how a restore is detected.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.books.file_transfer.interface import TransferFolder
from gateway.books.file_transfer.transport import LocalFolder
from gateway.books.payouts.sending.staging import StagingFolder, open_staging
from gateway.books.payouts.settlement_accounts import SET_ACCOUNT
from gateway.books.recovery import receipts
from gateway.books.recovery.receipts import ApprovalReceipt, Books, FileReceipt, ListReceipt, Receipt
from gateway.core.errors import Unavailable
from gateway.core.settings import Settings, SettingsError, required
from gateway.operators.signatures import approval_error, public_keys
from gateway.storage.database import Database

_NAME = re.compile(r"([0-9A-Za-z_-]+)\.json")
_INSTALLATION = "SELECT id::text FROM restores WHERE number = 1"  # every backup of these books has it
_ACCOUNT_CHANGES = """
SELECT id FROM books_receipts WHERE CASE WHEN starts_with(id, 'prop_') THEN
    body #>> '{approval,kind}' = 'settlement_account.set'
    AND ($1 OR body #>> '{approval,content}' !~ '"revision":1[,}]')
END
"""
_LAST_RESOLVED_RESTORE = """
SELECT coalesce(max(restores.noticed_ms), 0) FROM restores JOIN lost_runs ON run = id WHERE approval IS NOT NULL
"""
_INSERT_RECEIPT = "INSERT INTO books_receipts VALUES ($1, $2) ON CONFLICT DO NOTHING"


class MissingRecords(Struct, frozen=True):
    """The receipts of what the books lack, oldest first."""

    files: list[FileReceipt]
    approvals: list[ApprovalReceipt]
    lists: list[ListReceipt]

    def __bool__(self) -> bool:
        return bool(self.files or self.approvals or self.lists)


class _ReceiptFolder(Struct, frozen=True):
    files: TransferFolder
    path: str

    async def ids(self) -> set[str]:
        return {found[1] for name in await self.files.names(self.path) if (found := _NAME.fullmatch(name))}

    async def read(self, ids: Iterable[str]) -> list[Receipt]:
        found = {each: receipts.decode_receipt(await self.files.read(self._path_of(each))) for each in ids}
        return [receipt for each, receipt in found.items() if receipt and receipt.id == each]

    async def write(self, receipt: Receipt) -> None:
        if _NAME.fullmatch(f"{receipt.id}.json"):
            await self.files.make_folder(self.path)
            await self.files.write(self._path_of(receipt.id), msgspec.json.encode(receipt))

    def _path_of(self, receipt_id: str) -> str:
        return posixpath.join(self.path, f"{receipt_id}.json")


class ReceiptStore:
    """Without `staging`, the folder at the bank is not used."""

    def __init__(
        self, settings: Settings, control: Database, books: Books, staging: StagingFolder | None = None
    ) -> None:
        self._settings = settings
        self._control = control
        self._books = books
        self._staging = staging

    async def save(self, receipt: Receipt) -> None:
        """Call it after the books have committed the record."""
        await self._control.fetch(_INSERT_RECEIPT, receipt.id, receipt)
        if isinstance(receipt, FileReceipt) and (bank_folder := await self._bank_folder()):
            await bank_folder.write(receipt)
        if local := await self._local_folder():
            with contextlib.suppress(Unavailable):  # the settings' folder may be read-only
                await local.write(receipt)

    async def sync(self) -> None:
        """Copies to the control store all that the books and the folders have, then fills each folder's gaps."""
        stored = await self._stored_ids()
        for folder in await self._folders():
            for receipt in await folder.read(await folder.ids() - stored):
                await self._control.fetch(_INSERT_RECEIPT, receipt.id, receipt)
        for receipt_id in await receipts.receipt_ids_in(self._books) - stored:
            if built := await receipts.build_receipt(self._books, receipt_id):
                await self._control.fetch(_INSERT_RECEIPT, built.id, built)
        if local := await self._local_folder():
            with contextlib.suppress(Unavailable):
                await self._fill(local, await self._stored_ids())
        if bank_folder := await self._bank_folder():
            await self._fill(bank_folder, await self.account_changes())

    async def account_changes(self) -> set[str]:
        """The ids of the receipts for changes of settlement account, which also go to the bank's folder.

        A merchant's first account is left out, since losing it misdirects no money, unless it replaced a sandbox's own.
        """
        rows = await self._control.fetch(_ACCOUNT_CHANGES, self._settings.mode == "sandbox")
        return {each for (each,) in rows}

    async def find_missing(self) -> MissingRecords:
        """Changes nothing. The books are read last, because a receipt is saved after their commit."""
        stored, folders = await self._stored_ids(), [(each, await each.ids()) for each in await self._folders()]
        in_books = await receipts.receipt_ids_in(self._books)
        found = {each.id: each for folder, ids in folders for each in await folder.read(ids - stored - in_books)}
        found |= {each.id: each for each in await self._read([*(stored - in_books)])}
        files = [each for each in found.values() if isinstance(each, FileReceipt) and receipts.is_consistent(each)]
        approvals = [each for each in found.values() if isinstance(each, ApprovalReceipt) and self._is_signed(each)]
        if any(each.migrated for each in approvals):
            [(ended_ms,)] = await self._books.fetch(_LAST_RESOLVED_RESTORE)
            approvals = [each for each in approvals if not _was_left_to_operators(each, ended_ms)]
        lists = [each for each in found.values() if isinstance(each, ListReceipt)]
        return MissingRecords(
            sorted(files, key=lambda each: (each.made_ms, each.id)),
            sorted(approvals, key=lambda each: (each.approval.approved_ms, each.id)),
            [each for each in lists if not await receipts.is_replaced(self._books, each)],
        )

    async def _fill(self, folder: _ReceiptFolder, ids: set[str]) -> None:
        for receipt_id in ids - await folder.ids():
            for receipt in await self._read([receipt_id]):
                await folder.write(receipt)

    def _is_signed(self, receipt: ApprovalReceipt) -> bool:
        approval, keys = receipt.approval, public_keys(self._settings)
        return approval.proposal == receipt.id and not approval_error(approval, keys, approval.approved_ms)

    async def _stored_ids(self) -> set[str]:
        return {each for (each,) in await self._control.fetch("SELECT id FROM books_receipts")}

    async def _read(self, ids: Sequence[str]) -> list[Receipt]:
        rows = await self._control.fetch("SELECT body FROM books_receipts WHERE id = ANY($1::text[])", ids)
        return [receipt for (body,) in rows if (receipt := receipts.decode_receipt(body))]

    async def _folders(self) -> list[_ReceiptFolder]:
        return [each for each in (await self._local_folder(), await self._bank_folder()) if each]

    async def _local_folder(self) -> _ReceiptFolder | None:
        """None if there is none, or if this Unix user may not read it, as when the roles run as another."""
        if not self._settings.watermarks_file:
            return None
        files, name = LocalFolder(Path(self._settings.watermarks_file).parent, private=True), await self._folder_name()
        is_unreadable = await files.is_folder(name) and not os.access(
            Path(await files.real_path(), name), os.R_OK | os.X_OK
        )
        return None if is_unreadable else _ReceiptFolder(files, name)

    async def _bank_folder(self) -> _ReceiptFolder | None:
        if self._staging is None or self._staging.is_in_outbox:
            return None
        return _ReceiptFolder(self._staging.files, posixpath.join(self._staging.folder, await self._folder_name()))

    async def _folder_name(self) -> str:
        """A folder may serve several installations."""
        return f"receipts-{(await self._books.fetch(_INSTALLATION))[0][0]}"


def _was_left_to_operators(receipt: ApprovalReceipt, ended_ms: int) -> bool:
    """After a restore under 0.1.0, operators proposed lost approvals again, so executing one now could book it twice.

    A change of account is still reported, in case they overlooked it. A later change supersedes it.
    """
    return receipt.migrated and receipt.approval.approved_ms < ended_ms and receipt.approval.kind != SET_ACCOUNT.name


async def sync_with_bank_folder(settings: Settings, control: Database, books: Books) -> None:
    async with open_staging(required(settings.bank, "bank")) as staging:
        await ReceiptStore(settings, control, books, staging).sync()


async def find_missing_records(settings: Settings, control: Database, books: Books) -> MissingRecords:
    """For a report. It uses the bank's folder only if this host can reach it."""
    if settings.bank:
        with contextlib.suppress(Unavailable, SettingsError):
            async with open_staging(settings.bank, read_only=True) as staging:
                return await ReceiptStore(settings, control, books, staging).find_missing()
    return await ReceiptStore(settings, control, books).find_missing()
