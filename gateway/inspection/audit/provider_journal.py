"""Audit check that compares every payment with the sandbox's journal: the simulated providers' own record.

The journal is copied to a temporary file, to be looked up by payment. Both sides keep changing meanwhile, so a
difference only makes a payment a suspect, which is then read again on both sides.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Iterator

import aiohttp
import ijson  # type: ignore[import-untyped]
import msgspec

from gateway.core.errors import Unavailable
from gateway.core.findings import Finding
from gateway.core.ids import shard_of
from gateway.inspection.stores import Stores
from gateway.payments.checks.journal import AWAITING_CALLBACK, SimulatorEntry, agrees_with_journal
from gateway.payments.checks.records import latest
from gateway.payments.checks.rows import ObjectHistory
from gateway.payments.checks.stored import histories, log_end, read_histories
from gateway.payments.recovery.lost_items import written_off
from gateway.storage.database import Database
from gateway.storage.scans import PAGE_ROWS

SILENCE_S = 30  # the sandbox answers in milliseconds, even under load
CALLBACK_WAITS_S = (0.5, 1, 2, 4)  # in all, longer than the five seconds of a callback that is scripted to be late

_SCRATCH = """
CREATE TABLE entries (intent TEXT, entry BLOB);
CREATE INDEX entries_intent ON entries (intent);
CREATE TABLE suspects (intent TEXT PRIMARY KEY);
"""
_decode = msgspec.json.Decoder(SimulatorEntry).decode


def journal_comparisons(stores: Stores) -> list["JournalComparison"]:
    """One for each sandbox that has a provider in the settings. Live mode can have none."""
    found: dict[str, dict[str, str]] = {}
    for name, provider in stores.settings.providers.items():
        if stores.settings.mode == "sandbox" and provider.adapter.startswith("sandbox_"):
            sandbox, _, simulator = provider.base_url.rpartition("/providers/")
            found.setdefault(sandbox, {})[name] = simulator
    return [JournalComparison(f"{sandbox}/journal", simulators, stores.shards) for sandbox, simulators in found.items()]


class JournalComparison:
    def __init__(self, url: str, simulators: dict[str, str], shards: list[Database]) -> None:
        self._url = url
        self._simulators = simulators
        self._shards = shards

    async def compare(self) -> AsyncIterator[Finding]:
        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_S, sock_read=SILENCE_S)
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as self._http:
            with contextlib.closing(sqlite3.connect("")) as self._scratch:
                try:
                    self._written_off = await written_off(self._shards)
                    await self._find_suspects()
                    async for finding in self._unrecorded_payments():
                        yield finding
                    async for finding in self._confirm_suspects():
                        yield finding
                except (aiohttp.ClientError, TimeoutError, ijson.JSONError, msgspec.ValidationError) as error:
                    raise Unavailable(f"the journal at {self._url}: {str(error) or 'no answer in time'}") from error
                except sqlite3.OperationalError as error:
                    raise Unavailable(f"the journal's temporary copy: {error}") from error

    async def _entries(self, **query: str) -> AsyncIterator[SimulatorEntry]:
        async with self._http.get(self._url, params=query) as response:
            async for item in ijson.items(response.content, "data.item"):
                if (entry := msgspec.convert(item, SimulatorEntry)).reference not in self._written_off:
                    yield entry

    async def _find_suspects(self) -> None:
        """Afterwards, `entries` holds only the entries of payments that no shard had."""
        ends = [await log_end(shard) for shard in self._shards]
        self._scratch.executescript(_SCRATCH)
        async for entry in self._entries():
            self._scratch.execute(
                "INSERT INTO entries VALUES (?, ?)", (entry.payment_intent, msgspec.json.encode(entry))
            )
        for shard, end in zip(self._shards, ends, strict=True):
            async for page in histories(shard, end):
                for history in page:
                    rows = self._scratch.execute("DELETE FROM entries WHERE intent = ? RETURNING entry", (history.id,))
                    if self._findings([history], [_decode(entry) for (entry,) in rows]):
                        self._scratch.execute("INSERT OR IGNORE INTO suspects VALUES (?)", (history.id,))

    async def _unrecorded_payments(self) -> AsyncIterator[Finding]:
        """A payment is committed before it is sent to a provider, so one that is merely new is in the log by now."""
        for ids in self._pages_of("entries"):
            known = {history.id for shard in self._shards for history in await read_histories(shard, ids)}
            for intent_id in sorted(set(ids) - known):
                yield Finding("unrecorded_operation", intent_id, "the providers know this payment, and no shard does")

    async def _confirm_suspects(self) -> AsyncIterator[Finding]:
        for wait_s in (*CALLBACK_WAITS_S, None):
            waiting = False
            for ids in self._pages_of("suspects"):
                for intent_id in ids:
                    findings = await self._recheck(intent_id)
                    if wait_s and any(finding.rule in AWAITING_CALLBACK for finding in findings):
                        waiting = True
                        continue
                    self._scratch.execute("DELETE FROM suspects WHERE intent = ?", (intent_id,))
                    for finding in findings:
                        yield finding
            if not (waiting and wait_s):
                return
            await asyncio.sleep(wait_s)

    async def _recheck(self, intent_id: str) -> list[Finding]:
        """Reads the payment before and after its journal entries. A finding that holds for both reads is no race."""
        number = shard_of(intent_id)
        if number is None or number >= len(self._shards):
            return []  # reported as being on the wrong shard
        before = await read_histories(self._shards[number], [intent_id])
        entries = [entry async for entry in self._entries(payment_intent=intent_id)]
        still = self._findings(await read_histories(self._shards[number], [intent_id]), entries)
        return [finding for finding in self._findings(before, entries) if finding in still]

    def _findings(self, found: list[ObjectHistory], entries: list[SimulatorEntry]) -> list[Finding]:
        records = [record for history in found for record in history.payment_records()]
        return list(agrees_with_journal(latest(records), entries, self._simulators)) if records else []

    def _pages_of(self, table: str) -> Iterator[list[str]]:
        sql = f"SELECT DISTINCT intent FROM {table} WHERE intent > ? ORDER BY intent LIMIT {PAGE_ROWS}"
        after = ""
        while ids := [intent_id for (intent_id,) in self._scratch.execute(sql, (after,))]:
            yield ids
            after = ids[-1]
