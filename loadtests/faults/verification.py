"""After the traffic: time passes, the finance team does its day, and each party's account is gathered and judged."""

import asyncio
import contextlib
import sqlite3
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

import asyncpg
import ijson
import msgspec
from lxml import etree
from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.core.ids import created_ms, shard_of
from gateway.sandbox.bank.store import bank_folder
from gateway.sandbox.providers.store import FILE_NAME
from hotpath import pack_id
from loadtests.faults import checks
from loadtests.faults.checks import AUDITED, BOOKED, REPLAYED
from loadtests.faults.client import TIMEOUT_S, ApiObject, money_of, seller_of
from loadtests.faults.evidence import BATCH_ROWS, Evidence
from loadtests.faults.ledger import expected_balances
from loadtests.faults.operators import Operators
from loadtests.faults.pool import Pool, request
from loadtests.faults.second_poster import compare_with_a_second_poster
from loadtests.faults.waiting import PATIENCE_S, connected, wait_while_shrinking
from loadtests.harness.stack import Stack
from loadtests.workload import LoadMerchant

HOUR_S, DAY_S = 3_600, 86_400
SHORT_PATIENCE_S = 2
LISTS_AT_ONCE = 8

_OPEN = """
SELECT count(*) + (SELECT count(*) FROM unanswered_calls)
FROM intents WHERE inquire_at_ms IS NOT NULL OR expire_at_ms IS NOT NULL
"""
# A record that is yet to be read weighs more than the deliveries that it will make, so that this only ever falls.
_UNDELIVERED = """
SELECT (SELECT count(*) FROM deliveries) + 100 * ((SELECT coalesce(max(position), 0) FROM log)
       - coalesce((SELECT (positions ->> $1)::bigint FROM event_stream), 0))
"""
_UNSENT = "SELECT (SELECT count(*) FROM callbacks) + (SELECT count(*) FROM entries WHERE due_ms > 0)"
_END = "SELECT coalesce(max(position), 0) FROM log"
_PAYOUTS = "SELECT id, key, merchant, currency, amount FROM payouts WHERE status <> 'canceled'"
_BALANCES = "SELECT account, holder, currency, sum(amount) FROM all_entries GROUP BY 1, 2, 3 HAVING sum(amount) <> 0"
_CAPTURES = """
SELECT subject, sum(entry.amount)::bigint FROM transactions JOIN all_entries AS entry USING (number)
WHERE kind IN ('payment_captured', 'capture_reversed') AND account = 'provider_receivable'
GROUP BY subject HAVING sum(entry.amount) <> 0
"""


class _Page(Struct):
    data: list[ApiObject]
    has_more: bool


async def _timed(name: str, step: Awaitable[None]) -> None:
    started = time.monotonic()
    await step
    print(f"{name} took {time.monotonic() - started:,.0f} s.", file=sys.stderr)


class Verification:
    _control: asyncpg.Connection
    _books: asyncpg.Connection
    _shards: list[asyncpg.Connection]

    def __init__(
        self, stack: Stack, sellers: list[LoadMerchant], api: Pool, evidence: Evidence, operators: Operators
    ) -> None:
        self._stack = stack
        self._operators = operators
        self._command = operators.command
        self._settings = stack.settings
        self._sellers = sellers
        self._api = api
        self._evidence = evidence
        self._compared: Counter[str] = Counter()
        self._patience_s = PATIENCE_S

    async def run(self) -> dict[str, int]:
        """Leaves what it finds in the evidence, and gives how much of each kind it compared."""
        await asyncio.to_thread(self._stack.wait_ready)
        async with contextlib.AsyncExitStack() as held:
            self._control, self._books, *self._shards = [
                await held.enter_async_context(connected(store.url))
                for store in (self._settings.control, self._settings.books, *self._settings.shards)
            ]
            await _timed("Letting time pass", self._let_time_pass())
            await _timed("Closing", self._close())
            await asyncio.gather(  # these only read the gateway's stores
                _timed("Replaying", self._replay()),
                _timed("Auditing", self._audit()),
                self._compare_and_post_again(),
            )
        return dict(self._compared)

    def run_brief(self) -> dict[str, int]:
        """Only what the journal already shows, which no later step could mend."""
        self._read_journal()
        self._evidence.complete()
        checks.check_requirements(self._evidence, [checks.ONCE])
        return {}

    async def _wait_out(
        self, left: Callable[[], Awaitable[int]], nudge: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        if not await wait_while_shrinking(left, nudge, self._patience_s):
            self._evidence.find(AUDITED, "work was left undone", f"{left.__name__.strip('_')}: {await left()}")
            self._patience_s = SHORT_PATIENCE_S  # the run has failed, and what is stuck will stay so

    async def _advance(self, seconds: int) -> None:
        try:
            await asyncio.to_thread(self._stack.advance, f"{seconds}s")
        except Refusal as refusal:
            self._evidence.find(AUDITED, "a process did not take up the time", refusal)

    async def _let_time_pass(self) -> None:
        """Inquiries close what they can, and the files the rest. Then a week goes by, in which holds lapse."""

        async def an_hour() -> None:
            await self._advance(HOUR_S)

        await self._wait_out(self._callbacks_owed)
        for _ in range(2):  # the end of a buyer's time to act, and then the providers' finality
            await self._advance(HOUR_S + 60)
            await wait_while_shrinking(self._open, patience_s=SHORT_PATIENCE_S)  # some will wait for the file
        await self._wait_out(self._callbacks_owed)  # of what was rolled forward or resubmitted meanwhile
        await self._settle()
        await self._wait_out(self._undelivered, an_hour)  # before their three days run out
        await self._advance(8 * DAY_S)
        if not await wait_while_shrinking(self._open, patience_s=SHORT_PATIENCE_S):
            await self._settle()  # only a week of files shows that what was answered with a 500 was rolled back
        await self._wait_out(self._open, an_hour)
        await self._wait_out(self._undelivered, an_hour)

    async def _settle(self) -> None:
        for name, counts in (await self._operators.import_settlement()).items():
            self._compared["settlement lines"] += counts["matched"]
            if odd := {each: counts[each] for each in ("unmatched", "disputed") if counts[each]}:
                self._evidence.find(AUDITED, "a file has lines that do not match", f"{name}: {odd}")

    async def _close(self) -> None:
        now_s = await self._operators.now_ms() // 1_000
        await self._advance(DAY_S - now_s % DAY_S + 60)  # hours before the scheduler would pay out
        await self._operators.import_statement()
        await self._wait_out(self._unposted)
        if self._operators.books_are_closed:  # and a payout that they had forgotten would now be made again
            await self._operators.resume_books()
            await self._command(AUDITED, "books", "close")
            await self._operators.pay_out()
            await self._operators.import_statement()
            await self._wait_out(self._unposted)
        await self._command(AUDITED, "books", "close")
        await self._wait_out(self._unposted)

    async def _open(self) -> int:
        return sum([await shard.fetchval(_OPEN) for shard in self._shards])

    async def _undelivered(self) -> int:
        return sum([await shard.fetchval(_UNDELIVERED, f"shard {n}") for n, shard in enumerate(self._shards)])

    async def _unposted(self) -> int:
        ends = sum([await store.fetchval(_END) for store in (self._books, *self._shards)])
        return ends - int(await self._books.fetchval("SELECT coalesce(sum(position), 0) FROM log_positions"))

    async def _callbacks_owed(self) -> int:
        with contextlib.closing(sqlite3.connect(Path(self._settings.sandbox.directory, FILE_NAME))) as providers:
            [(unsent,)] = providers.execute(_UNSENT)
        return unsent + await self._control.fetchval("SELECT count(*) FROM callbacks WHERE retry_at_ms IS NOT NULL")

    async def _audit(self) -> None:
        for found in (await self._command(AUDITED, "audit") or {}).get("violations", ()):
            self._evidence.find(AUDITED, f"audit: {found['rule']}", f"{found['subject']}: {found['detail']}")

    async def _compare_and_post_again(self) -> None:
        """In turn, because comparing holds the event loop for longer than a connection's time limits."""
        await _timed("Comparing the accounts", self._compare())
        await _timed("Posting again", self._post_again())

    async def _compare(self) -> None:
        await self._gather()
        checks.check_requirements(self._evidence)
        await self._compare_balances()

    async def _gather(self) -> None:
        self._read_journal()
        turns = asyncio.Semaphore(LISTS_AT_ONCE)
        lists = [(seller, path) for seller in self._sellers for path in ("/v1/payment_intents", "/v1/refunds")]
        await asyncio.gather(*(self._read_list(turns, *each) for each in lists))
        for number, shard in enumerate(self._shards):
            await self._copy(shard, "SELECT id FROM events", "stored_events")
            await self._copy(shard, "SELECT seq FROM seq_floors", "seq_floors")
            async with shard.transaction():
                async for micros, entropy in shard.cursor(
                    "SELECT micros, entropy FROM log_events", prefetch=BATCH_ROWS
                ):
                    self._evidence.add("stored_events", pack_id("evt_", micros, number, entropy))
        await self._copy(self._books, _CAPTURES, "posted")
        await self._copy(self._books, _PAYOUTS, "payouts")
        self._read_transfers()
        self._evidence.complete()
        tables = {"told": "answers", "journal": "journal entries", "listed": "intents and refunds"}
        for table, name in (tables | {"stored_events": "events", "received": "deliveries"}).items():
            [(self._compared[name],)] = self._evidence.db.execute(f"SELECT count(*) FROM {table}")

    def _read_journal(self) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self._stack.sandbox}/journal", timeout=TIMEOUT_S) as journal:
            for it in ijson.items(journal, "data.item"):
                dispute = it.get("dispute") or {"status": None, "amount": 0}
                self._evidence.add(
                    "journal",
                    *(it["provider"], it["operation"], it["payment_intent"], it["reference"], it["currency"]),
                    *(it["amount"], it["approved"], it.get("live", 0), it.get("captured", 0)),
                    *(dispute["status"], dispute["amount"], dispute.get("stage", 1), it.get("deducted")),
                    it.get("rejected", 0),
                )
                if (shard := shard_of(reference := it["reference"])) is not None:
                    self._evidence.add("begun", reference, f"shard {shard}", created_ms(reference))

    def _read_transfers(self) -> None:
        """From the files that the bank has collected, each arrival under a name of its own."""
        for file in (bank_folder(self._settings) / "received").glob("*.xml"):
            for transfer in etree.parse(file).iterfind(".//{*}CdtTrfTxInf"):
                [amount] = transfer.iterfind("{*}Amt/{*}InstdAmt")
                key, minor = transfer.findtext("{*}PmtId/{*}EndToEndId"), int(amount.text.replace(".", ""))
                self._evidence.add("transfers", key, amount.get("Ccy").lower(), minor)
                self._compared["transfers"] += 1

    async def _read_list(self, turns: asyncio.Semaphore, seller: LoadMerchant, path: str) -> None:
        after, key = "", f"Authorization: Bearer {seller.secret_key}\r\n"
        async with turns:
            while True:
                reply = await self._api.insist(request("GET", f"{path}?limit=100{after}", b"", key), TIMEOUT_S)
                page = msgspec.json.decode(reply.body, type=_Page)
                for shown in page.data:
                    self._evidence.add("listed", shown.id, shown.status, money_of(shown))
                if not page.has_more:
                    return
                after = f"&starting_after={page.data[-1].id}"

    async def _copy(self, store: asyncpg.Connection, sql: str, table: str) -> None:
        async with store.transaction():
            cursor = await store.cursor(sql)
            while rows := await cursor.fetch(BATCH_ROWS):
                for row in rows:
                    self._evidence.add(table, *row)

    async def _compare_balances(self) -> None:
        wanted = expected_balances(self._evidence, lambda amount: seller_of(amount, self._sellers).merchant)
        booked = {tuple(row[:3]): int(row[3]) for row in await self._books.fetch(_BALANCES)}
        self._compared["balances"] = len(wanted)
        for account in sorted(wanted.keys() | booked.keys()):
            if wanted.get(account) != booked.get(account):
                detail = f"{' '.join(account)} is {booked.get(account, 0)}, and not {wanted.get(account, 0)}"
                self._evidence.find(BOOKED, "a balance is not what the journal makes it", detail)

    async def _replay(self) -> None:
        replayed = await self._command(REPLAYED, "books", "replay")
        self._compared["transactions replayed"] = replayed["transactions"] if replayed else 0

    async def _post_again(self) -> None:
        named = [intent for (intent,) in self._evidence.db.execute("SELECT DISTINCT intent FROM named")]
        self._compared["bytes posted again"], difference = await compare_with_a_second_poster(self._stack, named)
        if difference:
            self._evidence.find(REPLAYED, "a second poster wrote other bytes", difference)
