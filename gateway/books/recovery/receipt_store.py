"""Where receipts are kept: always in the control store, and also in folders, for when both stores share a backup.

One folder is beside this host's watermarks file. The other is the staging folder at the bank's end, which outlives a
whole machine's restore. It gets only instructions and changes of account, which the bank is told of anyway.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.books.file_transfer.transport import LocalFolder, TransferFolder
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
    """What the books lack, oldest first."""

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
    """With no `staging`, the bank's end is left out."""

    def __init__(
        self, settings: Settings, control: Database, books: Books, staging: StagingFolder | None = None
    ) -> None:
        self._settings = settings
        self._control = control
        self._books = books
        self._staging = staging

    async def save(self, receipt: Receipt) -> None:
        """Call it once the books have committed what it shows."""
        await self._control.fetch(_INSERT_RECEIPT, receipt.id, receipt)
        if isinstance(receipt, FileReceipt) and (at_the_bank := await self._at_the_bank()):
            await at_the_bank.write(receipt)
        if local := await self._local():
            with contextlib.suppress(Unavailable):  # the settings' folder may be read-only
                await local.write(receipt)

    async def sync(self) -> None:
        """Gives the control store all that the books and the folders have, and then each folder what it lacks."""
        kept = await self._kept()
        for folder in await self._folders():
            for receipt in await folder.read(await folder.ids() - kept):
                await self._control.fetch(_INSERT_RECEIPT, receipt.id, receipt)
        for receipt_id in await receipts.receipt_ids_in(self._books) - kept:
            if made := await receipts.build_receipt(self._books, receipt_id):
                await self._control.fetch(_INSERT_RECEIPT, made.id, made)
        if local := await self._local():
            with contextlib.suppress(Unavailable):
                await self._fill(local, await self._kept())
        if at_the_bank := await self._at_the_bank():
            await self._fill(at_the_bank, await self.account_changes())

    async def account_changes(self) -> set[str]:
        """The loss of a merchant's first account sends nothing astray, unless a sandbox has made one up before it."""
        rows = await self._control.fetch(_ACCOUNT_CHANGES, self._settings.mode == "sandbox")
        return {each for (each,) in rows}

    async def missing(self) -> MissingRecords:
        """It changes nothing. The books are read last, since a receipt follows their commit."""
        kept, folders = await self._kept(), [(each, await each.ids()) for each in await self._folders()]
        held = await receipts.receipt_ids_in(self._books)
        found = {each.id: each for folder, ids in folders for each in await folder.read(ids - kept - held)}
        found |= {each.id: each for each in await self._read([*(kept - held)])}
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

    def _is_signed(self, decided: ApprovalReceipt) -> bool:
        approval, keys = decided.approval, public_keys(self._settings)
        return approval.proposal == decided.id and not approval_error(approval, keys, approval.approved_ms)

    async def _kept(self) -> set[str]:
        return {each for (each,) in await self._control.fetch("SELECT id FROM books_receipts")}

    async def _read(self, ids: Sequence[str]) -> list[Receipt]:
        rows = await self._control.fetch("SELECT body FROM books_receipts WHERE id = ANY($1::text[])", ids)
        return [receipt for (body,) in rows if (receipt := receipts.decode_receipt(body))]

    async def _folders(self) -> list[_ReceiptFolder]:
        return [each for each in (await self._local(), await self._at_the_bank()) if each]

    async def _local(self) -> _ReceiptFolder | None:
        """None where this login may not read it, as when the roles run under another."""
        if not self._settings.watermarks_file:
            return None
        files, name = LocalFolder(Path(self._settings.watermarks_file).parent, private=True), await self._folder_name()
        is_shut = await files.is_folder(name) and not os.access(Path(await files.real_path(), name), os.R_OK | os.X_OK)
        return None if is_shut else _ReceiptFolder(files, name)

    async def _at_the_bank(self) -> _ReceiptFolder | None:
        if self._staging is None or self._staging.is_in_outbox:
            return None
        return _ReceiptFolder(self._staging.files, posixpath.join(self._staging.folder, await self._folder_name()))

    async def _folder_name(self) -> str:
        """A folder may serve several installations."""
        return f"receipts-{(await self._books.fetch(_INSTALLATION))[0][0]}"


def _was_left_to_operators(lost: ApprovalReceipt, ended_ms: int) -> bool:
    """After a restore under 0.1.0 they proposed again what it had lost, so to redo that now could book it twice.

    A change of account that they overlooked must still come to light, and a later one replaces it.
    """
    return lost.migrated and lost.approval.approved_ms < ended_ms and lost.approval.kind != SET_ACCOUNT.name


async def sync_with_bank_folder(settings: Settings, control: Database, books: Books) -> None:
    async with open_staging(required(settings.bank, "bank")) as staging:
        await ReceiptStore(settings, control, books, staging).sync()


async def find_missing_records(settings: Settings, control: Database, books: Books) -> MissingRecords:
    """For a report, on a host that may have no way to the bank."""
    if settings.bank:
        with contextlib.suppress(Unavailable, SettingsError):
            async with open_staging(settings.bank, read_only=True) as staging:
                return await ReceiptStore(settings, control, books, staging).missing()
    return await ReceiptStore(settings, control, books).missing()
