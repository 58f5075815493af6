"""Runs an import: checks the whole file, stores its batches, and writes the map of old ids to new."""

import asyncio
import contextlib
import csv
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import TextIO, TypeVar

import msgspec
from msgspec import Struct

from adapters import card_import as messages
from adapters.settlement import UnreadableFile
from cde_proxy.api_client import ApiClient
from cde_proxy.card_import.export_file import ExportFile
from cde_proxy.card_import.rows import Batch, Problem, checked_batches, left_out
from cde_proxy.card_import.stripe_export import read_export
from cde_proxy.egress import Pool
from cde_proxy.key_generation import follow_generation
from cde_proxy.key_labels import KEY_LABELS
from cde_proxy.orphan_cards import forget_entries
from cde_proxy.restores import VaultGuard
from cde_proxy.security_codes import SecurityCodes
from cde_proxy.vault import Vault
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Settings, required
from gateway.core.tls import client_tls
from gateway.keys import Keyring, open_keyring
from gateway.storage.cache import Cache
from gateway.storage.database import Database
from gateway.storage.stores import vault_database

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and its total

BATCHES_IN_FLIGHT = 3  # this process, the api and the databases can each work on one
RETRY_FOR_S = 60.0  # long enough for the api or a database to restart
RETRY_PAUSE_S = 0.3
PROGRESS_ROWS = 5_000
MAX_LISTED_PROBLEMS = 1_000  # in the summary, which is held in memory. Every problem is also reported as it is found


class ImportSummary(Struct):
    customers: int = 0  # that this run added
    cards: int = 0
    skipped: int = 0  # bad rows
    already_imported: int = 0  # cards, even if they have been removed since
    without_transaction_id: int = 0  # of the cards that this run added
    problems: list[Problem] = []


class CardImport:
    """Call `begin`, `check`, `store` and `write_map`, in that order."""

    def __init__(
        self, api: ApiClient, database: Database, keyring: Keyring, vault: Vault, merchant: str, operator: str | None
    ) -> None:
        self._api = api
        self._database = database
        self._keyring = keyring
        self._vault = vault
        self._merchant = merchant
        self._who = merchant, operator
        self._now_ms = self._rows = 0
        self.summary = ImportSummary()

    async def begin(self, name: str, export: ExportFile) -> None:
        """Nothing is decrypted until the api has accepted the operator, and written the audit trail."""
        request = messages.BeginImport(*self._who, name, export.sha256())
        self._now_ms = (await self._ask(messages.BEGIN_PATH, request, messages.ImportBegun)).now_ms

    async def check(self, export: ExportFile, progress: Progress) -> None:
        has_cards = False
        with export.verifying() as stream:
            for self._rows, row in enumerate(read_export(stream), 1):
                has_cards = has_cards or row.card is not None or bool(row.fault)
                if not self._rows % PROGRESS_ROWS:
                    progress("Checking the file", export.position, export.size)
                    await asyncio.sleep(0)  # for Ctrl-C
        if self._rows and not has_cards:
            raise UnreadableFile("None of its customers has a card, so it is not Stripe's card export.")

    async def store(self, export: ExportFile, progress: Progress, report: Callable[[Problem], None]) -> None:
        done = 0
        with export.reading() as stream:
            batches = checked_batches(read_export(stream), self._now_ms)
            async with contextlib.aclosing(self._stored(batches)) as stored:
                async for batch in stored:
                    for problem in sorted(batch.problems, key=lambda each: each.line):
                        report(problem)
                        self.summary.skipped += problem.skipped
                        if len(self.summary.problems) < MAX_LISTED_PROBLEMS:
                            self.summary.problems.append(problem)
                    progress("Importing", done := done + batch.rows, self._rows)

    async def write_map(self, file: TextIO) -> None:
        """Has every id that the merchant has imported, so it is whole however many runs and files that took."""
        writer, after = csv.writer(file, lineterminator="\n"), ""
        writer.writerow(["old_id", "new_id"])
        read = partial(self._ask, messages.MAP_PATH, answer=messages.IdMap)
        while page := (await _retrying(partial(read, messages.ReadMap(*self._who, after)))).ids:
            writer.writerows(page.items())
            after = max(page)

    async def _stored(self, batches: Iterable[Batch]) -> AsyncGenerator[Batch, None]:
        """Yields each batch once it is stored, in the file's order. Two that share an id never run at once."""
        flying: list[tuple[set[str], asyncio.Task[Batch]]] = []
        try:
            for batch in batches:
                ids = batch.customers.keys() | batch.cards.keys()
                while len(flying) == BATCHES_IN_FLIGHT or any(not ids.isdisjoint(theirs) for theirs, _ in flying):
                    yield await flying.pop(0)[1]
                flying.append((ids, asyncio.create_task(_retrying(partial(self._store_batch, batch)))))
                await asyncio.sleep(0)
            while flying:
                yield await flying.pop(0)[1]
        finally:
            for _, task in flying:
                task.cancel()
            await asyncio.gather(*(task for _, task in flying), return_exceptions=True)

    async def _store_batch(self, batch: Batch) -> Batch:
        """Each try has new ids and tokens. Those of a failed one are left to `orphan_cards`, which asks the api."""
        request = messages.ReserveIds(*self._who, [*batch.customers, *batch.cards])
        ids = (await self._ask(messages.RESERVE_PATH, request, messages.IdMap)).ids
        outcome = await self._commit(batch, ids) if ids else messages.BatchCommitted({}, {})

        rows = batch.customers | batch.cards
        batch.problems += [Problem(rows[old].line, old, cause) for old, cause in outcome.refused.items()]
        for old, names in outcome.left_out.items():
            batch.problems += [left_out(rows[old].line, old, name, "is not one that the API takes") for name in names]
        added = ids.keys() - outcome.refused.keys()
        cards = [card for old_id, card in batch.cards.items() if old_id in added]
        self.summary.customers += len(added) - len(cards)
        self.summary.cards += len(cards)
        self.summary.without_transaction_id += sum(card.network_ref is None for card in cards)
        self.summary.already_imported += len(batch.cards.keys() - ids.keys()) + batch.repeated_cards
        return batch

    async def _commit(self, batch: Batch, ids: dict[str, str]) -> messages.BatchCommitted:
        new = {old_id: each for old_id, each in batch.cards.items() if old_id in ids}
        await follow_generation(self._database, self._keyring)  # the keys may be rotated meanwhile
        facts = await self._vault.store_all({ids[old_id]: each.card for old_id, each in new.items()}, self._merchant)
        customers = [
            messages.NewCustomer(old, ids[old], each.fields) for old, each in batch.customers.items() if old in ids
        ]
        cards = [
            messages.NewCard(
                old, ids[old], each.customer, facts[ids[old]], each.fields, each.network_ref, each.is_default
            )
            for old, each in new.items()
        ]
        request = messages.CommitBatch(*self._who, customers, cards)
        outcome = await self._ask(messages.COMMIT_PATH, request, messages.BatchCommitted)
        with contextlib.suppress(Unavailable):  # `orphan_cards` does both in an hour, but must ask about each card
            if refused := [each.card.token for each in cards if each.old_id in outcome.refused]:
                await self._vault.erase(refused)
            await forget_entries(self._database, [each.token for each in facts.values()])
        return outcome

    async def _ask(self, path: str, request: messages.ImportRequest, answer: type[T]) -> T:
        reply = await self._api.ask(path, request)
        if reply.status == 200:
            return msgspec.json.decode(reply.body, type=answer)
        try:
            message = msgspec.json.decode(reply.body, type=_ErrorReply).error.message
        except msgspec.DecodeError:
            message = f"It answered with HTTP {reply.status}. Check `api` in [link]."
        raise (
            Unavailable(f"the api: {message}") if reply.status in (409, 429, 502, 503, 504) else Refusal(None, message)
        )


class _Error(Struct, frozen=True):
    message: str


class _ErrorReply(Struct, frozen=True):
    error: _Error


async def _retrying(work: Callable[[], Awaitable[T]]) -> T:
    give_up_at, pause_s = time.monotonic() + RETRY_FOR_S, RETRY_PAUSE_S
    while True:
        try:
            return await work()
        except Unavailable:
            if time.monotonic() > give_up_at:
                raise
        await asyncio.sleep(pause_s)
        pause_s *= 1.5


@contextlib.asynccontextmanager
async def open_import(settings: Settings, merchant: str, operator: str | None) -> AsyncIterator[CardImport]:
    """It needs only what the `cde` role has: the vault, its keys, and the link to the api."""
    cde, link = required(settings.cde, "cde"), required(settings.link, "link")
    keyring = open_keyring(cde.keys, settings.mode)
    keyring.check(KEY_LABELS)
    async with vault_database(settings) as database, Cache(cde.redis) as cache, contextlib.AsyncExitStack() as stack:
        pool = Pool(link.api, client_tls(link.cde_ca))
        stack.callback(pool.close)
        api, codes = ApiClient(pool, link.secret), SecurityCodes(cache)
        guard = VaultGuard(database, api, settings.watermarks_file)
        stack.push_async_callback(guard.drain)
        stack.push_async_callback(codes.drain)
        await database.verify()
        await guard.check_open()
        yield CardImport(api, database, keyring, Vault(database, codes, keyring, guard.check_open), merchant, operator)
