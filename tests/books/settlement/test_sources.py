"""Settlement files that the scheduler collects from a folder, an SFTP server or an API."""

import asyncio
import os
from datetime import date

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.sources.api_fetcher import days_due
from gateway.books.settlement.sources.folder_watcher import FolderWatcher
from gateway.books.settlement.sources.jobs import FileMonitor
from gateway.books.settlement.sources.received_files import ReceivedFiles, refused_files
from gateway.core.clock import DAY_MS
from gateway.core.settings import Folder, SettlementSource
from tests.support.books import payment
from tests.support.settlement import PROVIDERS, file_of, line, line_for, load
from tests.support.sftp import sftp_server


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "in").mkdir()
    return made


def watcher(matcher, place, **settings):
    return FolderWatcher(
        ReceivedFiles(matcher, "card_a", "place"), place, SettlementSource(place, **{"quiet_s": 0} | settings)
    )


def fee_file(batch, cost=100):
    return file_of([line("fee", 0, cost, batch=batch)])


async def runs(matcher):
    return [name for (name,) in await matcher.books.fetch("SELECT file FROM settlement_runs ORDER BY id")]


def events(logs, event):
    return [each["file"] for each in logs if each["event"] == event]


async def test_a_file_on_an_sftp_server_is_matched_once_by_any_number_of_schedulers(ledger, matcher, folder, tmp_path):
    await ledger.append(*(records := payment()))
    (folder / "day.csv").write_bytes(file_of([line_for(records)]))
    async with sftp_server(folder, tmp_path / "key") as place:
        with capture_logs() as logs:
            await asyncio.gather(watcher(matcher, place).poll(), watcher(matcher, place).poll())
            await watcher(matcher, place).poll()
    assert events(logs, "settlement file imported") == ["day.csv"]
    assert await matcher.books.value("SELECT state FROM settlement_lines") == "matched"


async def test_a_file_is_left_alone_while_it_is_being_written(matcher, folder):
    watching, content = watcher(matcher, Folder(str(folder)), quiet_s=0.05, pattern="*.csv*"), fee_file("b1")
    for name in ("day.csv.filepart", ".day.csv", "readme.txt"):
        (folder / name).write_bytes(content)
    with (folder / "DAY.CSV").open("wb", buffering=0) as file:
        for start in range(0, len(content), 100):
            file.write(content[start : start + 100])
            await watching.poll()
            await asyncio.sleep(0.05)
    assert (await runs(matcher), await refused_files(matcher.books)) == ([], [])
    await watching.poll()
    assert await runs(matcher) == ["DAY.CSV"]


async def test_a_bad_file_is_reported_once_blocks_nothing_and_is_imported_when_it_is_fixed(matcher, folder):
    place, bad = Folder(str(folder)), folder / os.fsdecode(b"a\xff.csv")
    bad.write_bytes(fee_file("b1")[:-30])
    (folder / "b.csv").write_bytes(fee_file("b2"))
    with capture_logs() as logs:
        for _ in range(2):
            await watcher(matcher, place).poll()
    assert events(logs, "settlement file refused") == ["a?.csv"]
    assert await runs(matcher) == ["b.csv"]
    await FileMonitor(matcher.books, PROVIDERS, matcher.clock).check()
    assert REGISTRY.get_sample_value("tillgate_refused_settlement_files", {"provider": "card_a"}) == 1

    bad.write_bytes(fee_file("b1"))
    (folder / "junk.csv").write_text("junk")
    await watcher(matcher, place).poll()
    assert [each.name for each in await refused_files(matcher.books)] == ["junk.csv"]
    (folder / "junk.csv").unlink()
    await watcher(matcher, place).poll()
    assert (await runs(matcher), await refused_files(matcher.books)) == (["b.csv", "a?.csv"], [])


async def test_a_restatement_that_arrives_with_its_original_is_imported_after_it(matcher, folder):
    for name, cost, modified_s in (("z.csv", 100, 1_000), ("a.csv", 250, 2_000)):
        (folder / name).write_bytes(fee_file("b1", cost))
        os.utime(folder / name, (modified_s, modified_s))
    await watcher(matcher, Folder(str(folder))).poll()
    assert await runs(matcher) == ["z.csv", "a.csv"]


async def test_a_file_is_overdue_only_from_a_provider_that_has_moved_money_since_its_last_batch(ledger, matcher):
    monitor = FileMonitor(matcher.books, PROVIDERS, matcher.clock)

    async def overdue_after(days):
        matcher.clock.offset_ms += days * DAY_MS
        await monitor.check()
        return [each for each in PROVIDERS if REGISTRY.get_sample_value(gauge, {"provider": each})]

    gauge = "tillgate_settlement_file_overdue"
    await load(matcher, fee_file("b1"))
    assert await overdue_after(30) == []
    await ledger.append(*(records := payment(at_ms=matcher.clock.now_ms())))
    async with lock_settlement(matcher.books) as connection:
        await operation_index.catch_up(connection, matcher.logs, matcher.clock.now_ms())
    assert await overdue_after(4) == []
    assert await overdue_after(2) == ["card_a"]
    await load(matcher, fee_file("b1", 200))
    assert await overdue_after(0) == ["card_a"]
    await load(matcher, [line_for(records)])
    assert await overdue_after(30) == []


def test_a_days_report_is_fetched_when_the_day_is_over_and_once_more_three_days_later():
    first, second, hour_ms = date(1970, 1, 1), date(1970, 1, 2), DAY_MS // 24
    assert list(days_due(first, {}, DAY_MS + hour_ms - 1)) == []
    assert list(days_due(first, {}, 2 * DAY_MS + hour_ms)) == [first, second]
    fetched = {"1970-01-01": DAY_MS + hour_ms}
    assert first not in days_due(first, fetched, 4 * DAY_MS - 1)
    assert first in days_due(first, fetched, 4 * DAY_MS)
    assert first not in days_due(first, {"1970-01-01": 4 * DAY_MS}, 99 * DAY_MS)
