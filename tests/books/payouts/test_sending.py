"""Money leaves once, to the approved account, whatever crashes and whatever has been written to the tables."""

import asyncio
import contextlib
from datetime import date, timedelta

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import jobs, lifecycle, operator_queries, settlement_accounts, store
from gateway.books.payouts.bank_account import parse_account
from gateway.books.payouts.orders import SkippedBalance
from gateway.books.payouts.screening import review_queue
from gateway.books.payouts.screening.parties import SanctionedParty
from gateway.books.payouts.sending import recall
from gateway.books.payouts.sending.outbox import Outbox
from gateway.books.payouts.sending.pain001 import Transfer
from gateway.books.payouts.sending.staging import StagingFolder, open_staging
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Bank, Folder
from gateway.events.approvals import Approval
from gateway.merchants.onboarding import find_merchant
from gateway.storage.database import Database
from loadtests.harness.servers import fresh_store
from tests.support.approvals import ONE, TWO
from tests.support.bank import detail, entry
from tests.support.books import BOOKS
from tests.support.payouts import IBAN, OTHER_IBAN, collect
from tests.support.restored_books import close_day, merchant_with_money, pay
from tests.support.sftp import sftp_server


class Crash(Exception):
    pass


class Crashing:
    """The real folder, for a sender that dies just before or just after one of its calls."""

    def __init__(self, files, call, after):
        self._files, self._call, self._after = files, call, after

    def __getattr__(self, name):
        if name not in ("stage", "deliver"):
            return getattr(self._files, name)

        async def call(*arguments):
            if name != self._call or self._after:
                await getattr(self._files, name)(*arguments)
            if name == self._call:
                raise Crash

        return call


async def allow(_):
    return True


@pytest.fixture
async def books(postgres):
    async with Database(await fresh_store(postgres, BOOKS), BOOKS, bulk=True) as database:
        yield database


@pytest.mark.parametrize("by_sftp", [False, True], ids=["folder", "sftp"])
async def test_a_crash_at_any_step_pays_once_even_if_the_bank_has_collected_the_file(books, tmp_path, by_sftp):
    (outbox := tmp_path / "outbox").mkdir()
    bank, to = Bank("Us", {"usd": OTHER_IBAN}, Folder(str(outbox))), parse_account("A holder", iban=IBAN)
    server = sftp_server(tmp_path, tmp_path / "key") if by_sftp else contextlib.nullcontext(bank.outbox)
    async with (
        server as place,
        open_staging(replace(bank, outbox=replace(place, path="/outbox") if by_sftp else place)) as staging,
    ):
        for call, after in [(call, after) for call in ("stage", "deliver") for after in (False, True)]:
            transfers = [Transfer(f"{call[0]}{after}", f"{call} {after}", 100, "usd", to, "words")]
            with pytest.raises(Crash):
                await Outbox(books, bank, Crashing(staging, call, after), allow).send(transfers, 0, allow)
            collected = collect(outbox)
            for _ in range(2):
                await (sender := Outbox(books, bank, staging, allow)).finish_interrupted()
                await sender.send(transfers, 0, allow)
                collected += collect(outbox)
            assert collected == [(transfers[0].key, "1.00", IBAN)], (call, after)
            assert list(outbox.iterdir()) == []

        async def clear_up_and_send(transfers):
            await sender.finish_interrupted()
            await sender.send(transfers, 0, allow)

        for number in range(5):
            await asyncio.gather(
                *(clear_up_and_send([Transfer(f"K{number}", f"s{number}", 1, "usd", to, "w")]) for _ in "abc")
            )
            await clear_up_and_send([Transfer(f"K{number}", f"s{number}", 1, "usd", to, "w")])
            assert len(collect(outbox)) == 1
    assert [row[0] for row in await books.fetch("SELECT state FROM instruction_files")] == ["sent"] * 9
    for sql in ("DELETE FROM instructions", "DELETE FROM instruction_files"):
        with pytest.raises((asyncpg.InsufficientPrivilegeError, asyncpg.ForeignKeyViolationError)):
            await books.fetch(sql)


@contextlib.contextmanager
def bank_unreachable(office):
    settings = office.settings
    office.settings = replace(settings, bank=replace(settings.bank, outbox=Folder(settings.approvals.public_keys)))
    with pytest.raises(Unavailable, match="Cannot put"):  # a file is where the folder should be
        yield
    office.settings = settings


async def killed_before_its_commit(office, monkeypatch):
    async def die(*_):
        raise Crash

    await office.set_account(shop := await office.merchant())
    await office.earn(shop)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Outbox, "_commit", die)
        await office.run()
    return shop


async def as_the_first_release_left_it(office):
    [part] = office.outbox.parent.glob(".outbox.staging/*.part")
    part.rename(office.outbox / part.name)
    owner = await asyncpg.connect(office.settings.books.owner_url)
    await owner.execute("UPDATE instruction_files SET in_outbox = NULL")
    await owner.close()


@pytest.mark.parametrize(
    ("left", "is_collected"),
    [("by default", True), ("by 0.1.0", True), ("by 0.1.0", False), ("in a folder of the outbox", True)],
)
async def test_a_killed_runs_file_is_paid_once_by_a_bank_that_collects_everything(
    office, monkeypatch, left, is_collected
):
    if left == "in a folder of the outbox":
        office.settings = replace(office.settings, bank=replace(office.settings.bank, staging="tmp"))
    await killed_before_its_commit(office, monkeypatch)
    if left == "by 0.1.0":
        await as_the_first_release_left_it(office)
    early = office.collect() if is_collected else []
    await office.run()
    [(key, amount, _)] = early + office.collect()
    assert (amount, bool(early)) == ("97.64", is_collected and left != "by default")
    assert await office.books.value("SELECT count(*) FROM breaks") == len(early)
    assert (await office.apply_bank_updates(lifecycle.BankDebit(key, 9_764, "usd")), await office.findings()) == (
        [True],
        [],
    )


async def test_two_operators_can_recall_a_file_that_the_bank_never_had(office, monkeypatch):
    shop = await killed_before_its_commit(office, monkeypatch)
    await as_the_first_release_left_it(office)
    next(office.outbox.iterdir()).unlink()
    await office.run()
    [payout] = await operator_queries.list_payouts(office.books, 10)
    assert (office.collect(), await office.available(shop)) == ([], 0)
    await office.approved(
        recall.RECALL, await recall.build_recall(office.books, office.settings.bank, f"{payout.file}.xml")
    )
    with pytest.raises(Refusal, match="is waiting for the bank"):
        await recall.build_recall(office.books, office.settings.bank, payout.file)
    await office.run(days_later=1)
    assert ([amount for _, amount, _ in office.collect()], await office.findings()) == (["97.64"], [])


async def test_a_file_cannot_be_recalled_while_it_is_in_the_outbox_or_once_a_statement_shows_it(office):
    await merchant_with_money(office)
    [payout] = (await pay(office)).payouts
    with pytest.raises(Refusal, match="still in the outbox"):
        await recall.build_recall(office.books, office.settings.bank, payout.file)
    office.collect()
    day = day_of(office.clock.now_ms()) + timedelta(1)
    await close_day(office, day, "100.00", "2.00", entry("-98.00", day, detail(payout.key), code="PMNT/ICDT/DMCT"))
    with pytest.raises(Refusal, match="the bank has acted"):
        await recall.build_recall(office.books, office.settings.bank, payout.file)


async def test_no_file_leaves_until_it_is_on_record_outside_the_books(office):
    await office.earn(await office.merchant())
    owner = await asyncpg.connect(office.settings.control.owner_url)
    await owner.execute("ALTER TABLE books_receipts ADD CONSTRAINT full_disk CHECK (id !~ '^TG')")
    with pytest.raises(asyncpg.CheckViolationError):
        await office.run()
    assert office.collect() == []
    await owner.execute("ALTER TABLE books_receipts DROP CONSTRAINT full_disk")
    await owner.close()
    await office.run()
    [(key, _, _)] = office.collect()
    assert key in await office.control.value("SELECT body::text FROM books_receipts WHERE id ~ '^TG'")


async def test_an_account_takes_two_operators_and_a_payout_that_waits_follows_the_change(office):
    shop = await office.merchant()
    merchant = await find_merchant(office.control, shop)
    assert await settlement_accounts.PayeeResolver(office.books, {}, "live").resolve([merchant]) == {}
    stale = await settlement_accounts.build_account_change(
        office.books, merchant, parse_account("A thief", iban=OTHER_IBAN)
    )
    proposal = await office.executor.propose(ONE, settlement_accounts.SET_ACCOUNT, stale, "asked for")
    with pytest.raises(Refusal, match="a different operator"):
        await office.executor.approve(ONE, proposal.id, settlement_accounts.SET_ACCOUNT)

    await office.earn(shop)
    with bank_unreachable(office):
        await office.run()
    assert (await jobs.read_metrics(office.books, office.clock.now_ms() + DAY_MS)).payouts_unsent == 1
    await office.set_account(shop)
    with pytest.raises(Refusal, match="has changed since this was proposed"):
        await office.executor.approve(TWO, proposal.id, settlement_accounts.SET_ACCOUNT)
    [payout] = (await office.run()).payouts
    assert office.collect() == [(payout.key, "97.64", IBAN)]
    assert await office.books.value("SELECT record ->> 'change' FROM log ORDER BY position DESC LIMIT 1") == "updated"
    assert await office.findings() == []


async def test_a_file_is_made_again_if_an_account_or_the_list_changes_while_it_is_uploaded(office, monkeypatch):
    moved, listed, other = [await office.merchant(name) for name in ("Moved", "Newly Sanctioned", "Other")]
    for each in (moved, listed, other):
        await office.set_account(each)
        await office.earn(each, 10_000 if each == moved else 5_000)
    changes = [
        lambda: office.set_account(moved, OTHER_IBAN),
        lambda: office.import_list([SanctionedParty(7, "NEWLY SANCTIONED", "entity")], adopted=False),
    ]
    upload = StagingFolder.stage

    async def slowly(*arguments):
        await upload(*arguments)
        if changes:
            await changes.pop(0)()

    monkeypatch.setattr(StagingFolder, "stage", slowly)
    done = await office.run()
    assert sorted(each[1:] for each in office.collect()) == [("48.82", IBAN), ("97.64", OTHER_IBAN)]
    assert [each.merchant for each in done.payouts if each.status == "held"] == [listed]
    assert (list(office.outbox.iterdir()), await office.findings()) == ([], [])


async def test_a_run_sends_nothing_more_once_its_books_have_been_restored_or_promoted(office, monkeypatch):
    await office.earn(await office.merchant())
    upload = StagingFolder.stage

    async def slowly(*arguments):
        await upload(*arguments)
        owner = await asyncpg.connect(office.settings.books.owner_url)
        await owner.execute("CREATE OR REPLACE FUNCTION this_copy() RETURNS text RETURN 'a standby'")
        await owner.close()

    monkeypatch.setattr(StagingFolder, "stage", slowly)
    with pytest.raises(Refusal, match="restored or promoted during this run"):
        await office.run()
    assert list(office.outbox.iterdir()) == []


async def test_a_forged_row_redirects_nothing_and_pays_nothing(office):
    edited, replayed, borrowed, honest = shops = [await office.merchant() for _ in range(4)]
    await office.set_account(replayed, OTHER_IBAN)
    for each in (edited, replayed, honest):
        await office.set_account(each)
    for each in shops:
        await office.earn(each)
    with bank_unreachable(office):
        await office.run()

    rows = await office.books.fetch("SELECT merchant, approval FROM settlement_accounts ORDER BY proposal DESC")
    first = {merchant: msgspec.json.decode(body, type=Approval) for merchant, body in rows}
    content = first[edited].content.replace(IBAN, OTHER_IBAN).replace('"revision":1', '"revision":2')
    forged = {edited: replace(first[edited], content=content), replayed: first[replayed], borrowed: first[replayed]}
    for merchant, approval in forged.items():
        await office.books.fetch("INSERT INTO settlement_accounts VALUES ($1, $1, $2)", merchant, approval)
    async with office.books.transaction() as connection:
        day = date(2020, 1, 1)
        await store.insert_payouts(connection, 1, [lifecycle.create(honest, "usd", day, 5, "ba_1", 1).subject])
    await office.books.fetch("INSERT INTO instruction_files VALUES ('TG1', 'committed', 0, 'usd', 'pay the thief')")

    await office.earn(edited)
    done = await office.run(days_later=1)
    assert [(amount, iban) for _, amount, iban in office.collect()] == [("97.64", IBAN)]
    assert done.skipped == [SkippedBalance(edited, "usd", "untrusted_account")]
    holds = await review_queue.list_open_holds(office.books)
    assert {(each.payout.merchant, each.grounds.cause) for each in holds} == {(each, "account") for each in forged}
    with pytest.raises(Refusal, match="no account to go to"):
        await office.approved(review_queue.RELEASE, await review_queue.build_release(office.books, holds[0].payout.id))
    assert await office.findings() == [
        *["account_unapproved"] * 3,
        "payout_differs_from_ledger",
        "payout_differs_from_log",
    ]

    await office.set_account(edited)
    await office.run()
    assert [(amount, iban) for _, amount, iban in office.collect()] == [("97.64", IBAN)] * 2
