"""Under load, kills the primary of the books and then of the shard, promotes each standby, and counts the loss."""

import asyncio
import contextlib
import signal
import time
from functools import partial
from typing import Annotated

import asyncpg
import typer
import uvloop

from loadtests import options
from loadtests.faults import freeze
from loadtests.faults.checks import KEPT
from loadtests.faults.injection import RECOVERY_S
from loadtests.faults.run import FaultRun, describe, run_with_faults
from loadtests.faults.waiting import connected, wait_while_shrinking
from loadtests.installation import Installation, own_installation
from loadtests.workload import take_over_process

FOLLOWED = "the promoted server found without a restart"
WARM_UP_S = 1
CUT_OFF_S = 4.5  # past a statement's time limit, so that whoever waits gives up and tries again
_UNCONFIRMED = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
# The newest thing that a reader can have been shown, and the question whether it is still there.
_NEWEST = {
    "books": "SELECT number, event_id FROM transactions ORDER BY number DESC LIMIT 1",
    "shard": "SELECT position, object_id FROM log ORDER BY position DESC LIMIT 1",
}
_STILL = {
    "books": "SELECT event_id = $2 FROM transactions WHERE number = $1",
    "shard": "SELECT object_id = $2 FROM log WHERE position = $1",
}


async def fail_over(site: Installation, run: FaultRun, *, silently: bool = False) -> None:
    """With `silently`, a primary's connections stay open and unanswered, as when its machine is lost."""
    for store, pair in site.pairs.items():
        url = site.settings.books.url if store == "books" else site.settings.shards[0].url
        await asyncio.sleep(WARM_UP_S)
        with contextlib.ExitStack() as afterwards:
            async with connected(pair.primary.admin_url) as admin, connected(url) as reader:
                await wait_while_shrinking(partial(_is_empty, reader, _NEWEST[store]))
                # A standby that keeps up would lose nothing by luck, so it is cut off first, as by a failing network.
                sender = freeze.freeze(await admin.fetchval("SELECT pid FROM pg_stat_replication"), family=False)
                afterwards.callback(freeze.send, sender, signal.SIGKILL)
                await asyncio.sleep(CUT_OFF_S)
                shown, unconfirmed = await reader.fetchrow(_NEWEST[store]), await admin.fetchval(_UNCONFIRMED)
            afterwards.callback(freeze.send, freeze.freeze(site.pid_of(pair.primary), family=True), signal.SIGKILL)
            answered = run.client.take_latest()
            if not silently:
                afterwards.close()
            run.tallies.add(f"{'silence' if silently else 'kill'} the primary of the {store}", unconfirmed)
            async with connected(pair.standby.admin_url) as admin:
                await admin.execute("SELECT pg_promote(true, $1)", RECOVERY_S)
            async with connected(url) as reader:
                await _check_promoted(run, store, reader, shown)
        run.redeliver(answered)
    await asyncio.to_thread(_let_payouts_go_on, site)


def _let_payouts_go_on(site: Installation) -> None:
    """Promoted books are not proved until two operators agree that nothing was lost."""
    first, second = credentials = [site.dir / f"keys/{name}.credential" for name in ("first", "second")]
    for file in credentials:
        site.cli("operators", "init", file.stem, "--out", file)
    proposal = site.cli_json("books", "nothing-lost", "--as", first)
    site.cli("proposals", "approve", proposal["proposal"], "--as", second)


async def _check_promoted(run: FaultRun, store: str, reader: asyncpg.Connection, shown: asyncpg.Record) -> None:
    promoted_at, newest = time.monotonic(), await reader.fetchrow(_NEWEST[store])
    if not await reader.fetchval(_STILL[store], *shown):
        run.evidence.find(KEPT, f"the promoted standby of the {store} lacks what was shown", shown[1])
    while await reader.fetchrow(_NEWEST[store]) == newest:
        if time.monotonic() > promoted_at + RECOVERY_S:
            return run.evidence.find(FOLLOWED, "nothing was written to it", store)
        await asyncio.sleep(0.1)
    run.figures[f"seconds from promotion to a write to the {store}"] = round(time.monotonic() - promoted_at, 1)
    run.evidence.require(FOLLOWED)
    return await run.payments_succeed(promoted_at + RECOVERY_S)


async def _is_empty(reader: asyncpg.Connection, sql: str) -> int:
    return await reader.fetchrow(sql) is None


def main(
    attempts: options.Attempts = 2_000,
    seed: options.Seed = 1,
    rate: options.Rate = 100,
    asynchronous: Annotated[
        bool, typer.Option("--asynchronous", help="Do not wait for standbys, so as to fail.")
    ] = False,
    silently: Annotated[bool, typer.Option("--silently", help="Freeze each primary, in place of killing it.")] = False,
    json_file: options.JsonFile = None,
) -> None:
    """No process is restarted. Exits with 1 if anything acknowledged is lost, or another requirement is broken."""
    take_over_process()
    with own_installation("asynchronous" if asynchronous else "synchronous") as site:
        disturb = partial(fail_over, site, silently=silently)
        report = uvloop.run(run_with_faults(site, disturb, seed=seed, attempts=attempts, rate=rate, apis=site.apis))
        if not report.passed and not asynchronous:
            options.keep_logs(site)
    options.finish(report, describe(report), json_file, passed=report.passed)


if __name__ == "__main__":
    typer.run(main)
