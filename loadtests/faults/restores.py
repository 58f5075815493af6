"""Puts a copy of a store back under traffic, tells nobody, and then does what the operators must."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

import asyncpg

from gateway.core.ids import shard_of
from gateway.storage.restores.guard import EVERY_S
from gateway.storage.stores import configured_stores
from loadtests.faults.checks import FOUND, KEPT, PAID_ONCE
from loadtests.faults.client import TIMEOUT_S
from loadtests.faults.pool import Pool, request
from loadtests.faults.run import FaultRun
from loadtests.faults.waiting import POLL_S, RECOVERY_S, connected
from loadtests.harness.account_updates import update
from loadtests.harness.backups import Dump, Snapshot
from loadtests.workload import vault_cards

COPIES = {"snapshot": Snapshot, "dump": Dump}
# With the rows whose loss counts as caught.
STORES = {"shard": "log", "books": "transactions", "control": "callbacks", "vault": "cards", "collections": "accounts"}
RESTORES = tuple(f"restore {store} by {copy}" for store in STORES for copy in COPIES)

LOST_S = EVERY_S + 1  # of traffic between the copy and the restore, so that the witnesses have seen the store go on
FIND_S = 30
CLOSED_S = 0.5  # at least, for which the traffic meets a store that is known to be closed
REPEAT_OVER_S = 3

_LOSSES = "SELECT run FROM lost_runs WHERE approval IS NULL"


class Restorer:
    def __init__(self, run: FaultRun) -> None:
        self._run = run
        self._operators = run.operators
        self._evidence = run.evidence
        self._stores = {schema.store: each for each, schema in configured_stores(run.stack.settings)}
        self._turn = asyncio.Lock()
        self._accounts = 0

    async def restore(self, name: str, shard: int) -> bool:
        """True if the store lost something."""
        _, kind, _, way = name.split()
        run, store = self._run, f"shard {shard}" if kind == "shard" else kind
        async with self._turn:
            await self._reopen_unexpected()
            if pays := kind == "books" and not self._operators.books_are_closed:
                await self._operators.prepare_to_pay()
            copy = await asyncio.to_thread(COPIES[way], run.stack, store)
            rows = await self._count(store)
            with run.client.remembering() as answered:
                wanted, _ = await asyncio.gather(self._use(kind, shard, pays=pays), asyncio.sleep(LOST_S))
                await run.payments_succeed(time.monotonic() + RECOVERY_S)
                run.tallies.add(name, lost := await self._count(store) - rows)
                await asyncio.to_thread(copy.put_back)
            back_ms = await self._operators.now_ms()
            run.redeliver(answered, REPEAT_OVER_S / max(len(answered), 1))
            if await self._is_found(store):
                await self._mend(store, back_ms, wanted)
            else:
                self._evidence.find(FOUND, "no role found that a store had gone back", name)
            await run.payments_succeed(time.monotonic() + RECOVERY_S)
        return lost > 0

    async def after_a_crash(self) -> None:
        async with self._turn:
            await self._reopen_unexpected()

    async def _reopen_unexpected(self) -> None:
        """So that the run can go on to its verification, in which nothing that these lost is excused."""
        give_up_at = time.monotonic() + RECOVERY_S
        while (status := await self._operators.status())["silent"] and time.monotonic() < give_up_at:  # noqa: ASYNC110
            await asyncio.sleep(1)
        for store in sorted(status["closed"], key=lambda each: each != "control"):  # which holds the proposals
            if store != "books" or not self._operators.books_are_closed:
                self._evidence.find(KEPT, "a store was closed that nobody had restored", store)
                await self._operators.recover(store)
                await self._operators.reopen(store)

    async def _use(self, kind: str, shard: int, *, pays: bool) -> list[str]:
        """Gives a store what the traffic does not. Returns the ids that its recovery must then name."""
        run = self._run
        if pays:
            return await self._operators.pay_out()
        if kind == "vault":
            account = next(each for each in run.accounts if shard_of(each.id) == shard)
            [seller] = await _insisting(lambda: vault_cards(run.stack, [account], 1))
            return list(seller.cards)
        if kind == "collections":
            await self._publish_account(insisting=True)
        return []

    async def _mend(self, store: str, back_ms: int, wanted: list[str]) -> None:
        operators, evidence = self._operators, self._evidence
        if not store.startswith("shard"):  # a shard refuses at once. Of the others, each role hears within this time
            back_ms = await operators.now_ms() + int(EVERY_S * 1_000)
        if store == "books" and (paid := await operators.try_to_pay_out()):
            evidence.find(PAID_ONCE, "restored books paid out", paid)
        elif store == "collections" and (status := await self._publish_account()) != 503:
            evidence.find(FOUND, "a closed store took a request", f"collections answered {status}")
        elif store in ("control", "vault"):
            await asyncio.sleep(EVERY_S)
        await asyncio.sleep(CLOSED_S)

        recovery = await operators.recover(store)
        for item in recovery.get("items", ()):
            evidence.add("named", item["id"], item["payment_intent"] or item["id"], item["outcome"])
        for each in wanted:
            if each not in json.dumps(recovery):
                evidence.find(KEPT, "`restores recover` did not name what was lost", f"{store}: {each}")
        evidence.add("closed", store, back_ms, await operators.now_ms())
        await operators.reopen(store)

    async def _is_found(self, store: str) -> bool:
        """By the roles alone: no command has been run, and this only reads. Books that were closed must still be."""
        give_up_at = time.monotonic() + FIND_S
        while not await self._losses(store):
            if time.monotonic() > give_up_at:
                return False
            await asyncio.sleep(POLL_S)
        return True

    async def _publish_account(self, *, insisting: bool = False) -> int:
        info, self._accounts = self._run.stack.info, self._accounts + 1
        headers = f"Authorization: Bearer {info['collections_key']}\r\nContent-Type: application/json\r\n"
        message = request("POST", "/v1/account-updates", json.dumps(update(f"A{self._accounts:09}")).encode(), headers)
        host = Pool([info["collections"]])
        try:
            return (await (host.insist if insisting else host.exchange)(message, TIMEOUT_S)).status
        finally:
            host.close()

    async def _losses(self, store: str) -> set[object]:
        return {run for (run,) in await self._read(store, _LOSSES)}

    async def _count(self, store: str) -> int:
        [(count,)] = await self._read(store, f"SELECT count(*) FROM {STORES[store.partition(' ')[0]]}")
        return int(count)

    async def _read(self, store: str, sql: str) -> list[asyncpg.Record]:
        async with connected(self._stores[store].owner_url) as connection:
            return await connection.fetch(sql)


async def _insisting(work: Callable[[], Awaitable[Any]]) -> Any:
    """A snapshot ends the store's connections, so the next request may be refused."""
    give_up_at = time.monotonic() + RECOVERY_S
    while True:
        try:
            return await work()
        except RuntimeError:
            if time.monotonic() > give_up_at:
                raise
            await asyncio.sleep(POLL_S)
