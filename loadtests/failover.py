"""Under load, kills the primary of the books and then of the shard, promotes each standby, and counts the loss."""

import asyncio
import signal
import time
from functools import partial
from typing import Annotated

import asyncpg
import psutil
import typer
import uvloop

from loadtests import options
from loadtests.faults import aim
from loadtests.faults.checks import KEPT
from loadtests.faults.run import Run, describe, perform
from loadtests.faults.strikes import RECOVERY_S
from loadtests.faults.waiting import connected, dwindle
from loadtests.market import take_over_process
from loadtests.site import Site, own_site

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


async def fail_over(site: Site, run: Run) -> None:
    """A standby that keeps up would lose nothing by luck. So each is cut off first, as by a failing network."""
    for store, pair in site.pairs.items():
        url = site.settings.books.url if store == "books" else site.settings.shards[0].url
        await asyncio.sleep(WARM_UP_S)
        async with connected(pair.primary.admin_url) as admin, connected(url) as reader:
            await dwindle(partial(_is_empty, reader, _NEWEST[store]))
            sender = psutil.Process(await admin.fetchval("SELECT pid FROM pg_stat_replication"))
            sender.suspend()
            try:
                await asyncio.sleep(CUT_OFF_S)
                newest, unconfirmed = await reader.fetchrow(_NEWEST[store]), await admin.fetchval(_UNCONFIRMED)
                aim.kill_family(site.pid_of(pair.primary))
            finally:
                aim.send([sender], signal.SIGKILL)
        run.tallies.add(f"kill the primary of the {store}", unconfirmed)
        async with connected(pair.standby.admin_url) as admin:
            await admin.execute("SELECT pg_promote(true, $1)", RECOVERY_S)
        async with connected(url) as reader:
            if not await reader.fetchval(_STILL[store], *newest):
                run.evidence.find(KEPT, f"the promoted standby of the {store} lacks what was shown", newest[1])
        await run.payments_succeed(time.monotonic() + RECOVERY_S)
        run.redeliver()


async def _is_empty(reader: asyncpg.Connection, sql: str) -> int:
    return await reader.fetchrow(sql) is None


def main(
    attempts: options.Attempts = 2_000,
    seed: options.Seed = 1,
    rate: options.Rate = 100,
    asynchronous: Annotated[
        bool, typer.Option("--asynchronous", help="Do not wait for standbys, so as to fail.")
    ] = False,
    json_file: options.JsonFile = None,
) -> None:
    """No process is restarted. Exits with 1 if anything acknowledged is lost, or another requirement is broken."""
    take_over_process()
    with own_site("asynchronous" if asynchronous else "synchronous") as site:
        disturb = partial(fail_over, site)
        report = uvloop.run(perform(site, disturb, seed=seed, attempts=attempts, rate=rate, apis=site.apis))
        if not report.passed and not asynchronous:
            options.keep_logs(site)
    options.finish(report, describe(report), json_file, passed=report.passed)


if __name__ == "__main__":
    typer.run(main)
