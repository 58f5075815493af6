"""Statements and reports against real books: what each line posts, and what the proof then says."""

import asyncio
import hashlib

import asyncpg
import pytest

from gateway.books.bank.formats.model import MAX_FILE_BYTES, UnreadableBankFile
from gateway.books.bank.inbox import BankInbox
from gateway.books.bank.payment_trace import trace_deposits
from gateway.books.ledger.rules.corrections import OPENING_BALANCE, SWEEP, TOP_UP
from gateway.books.payouts.run import run_payouts
from gateway.core.errors import Refusal
from loadtests.harness.servers import add_a_column_to_every_table
from tests.support.bank import CLIENT, camt, entry, pain002, statement
from tests.support.settlement import line
from tests.support.sftp import sftp_server

CHARGE, INTEREST = "ACMT/MDOP/CHRG", "ACMT/MCOP/INTR"


async def test_each_kind_of_line_is_posted_once_however_often_it_is_imported(finance):
    await finance.settle(await finance.sell())
    lines = [
        finance.line("98.80", "BATCH 000001"),
        finance.line("-0.30", "for batch-000001", code=CHARGE),
        finance.line("0.05", code=INTEREST),
        finance.line("7.00", "card 4242424242424242"),
    ]
    content = finance.file("0", "105.55", *lines, finance.line("500", status="PDNG"))
    both = await asyncio.gather(finance.import_file(content), finance.import_file(content))
    assert sorted((each.deposits, each.charges, each.breaks) for each in both) == [(0, 0, 0), (1, 2, 1)]
    day = f"{finance.day():%y%m%d}"
    entries = "".join(f":61:{day}{amount}NTRFNONREF\n" for amount in ("C98,8", "D0,3", "C0,05", "C7,"))
    as_mt940 = f":20:A\n:25:{CLIENT}\n:60F:C{day}USD0,\n{entries}:62F:C{day}USD105,55\n".encode()
    for again in (content.replace(b"\n", b"\r\n  "), finance.file("0", "105.55", *lines[::-1]), as_mt940):
        assert not sum(each.entries for each in (await finance.import_file(again)).statements)
    names = ("client_bank", "settlement_clearing", "bank_charges", "break")
    assert await finance.balances(*names) == [10_555, 0, 25, -700]
    assert (await finance.close()).proved
    assert await finance.findings() == []
    kept = await finance.books.value(
        "SELECT content FROM bank_files WHERE sha256 = $1", hashlib.sha256(content).hexdigest()
    )
    assert len(kept) == len(content) and b"4242424242424242" not in kept


async def test_a_deposit_is_matched_before_or_after_its_file_and_a_wrong_one_leaves_a_break(finance):
    early, short, over, doubled = [await finance.sell(f"batch-00000{number}") for number in range(1, 5)]
    await finance.settle(short, over, doubled)
    amounts = [("98.80", 1), ("98.00", 2), ("99.00", 3), ("98.80", 4), ("98.80", 4)]
    await finance.import_statement(
        "0", "493.40", *(finance.line(amount, f"batch-00000{number}") for amount, number in amounts)
    )
    assert await finance.open_breaks() == [-80, 20, 9_880, 9_880]
    await finance.settle(early)
    assert await finance.open_breaks() == [-80, 20, 9_880]
    [position] = (await finance.close()).positions
    assert (position.ledger, position.bank, position.available) == (49_340, 49_340, 3 * 9_764)
    charges = [item for (item,) in await finance.books.fetch("SELECT item FROM settlement_lines ORDER BY item")]
    traced = [[(each.batch, each.amount) for each in await trace_deposits(finance.books, [item])] for item in charges]
    assert sorted(traced) == [
        *([("batch-000001", 9_880)], [("batch-000002", 9_800)], [("batch-000003", 9_900)]),
        [("batch-000004", 9_880)] * 2,
    ]
    assert await finance.findings() == []


async def test_a_file_that_is_refused_is_archived_and_changes_nothing(finance):
    await finance.import_statement("0", "1", finance.line("1", days_ago=2), days_ago=2, name="ONE")
    good = statement("1", "3", finance.day(), finance.line("2"))
    refused = {
        "neither our client account": camt(good, statement("0", "0", finance.day(), account="NL91ABNA0417164300")),
        "for EUR": camt(good, statement("0", "0", finance.day(), currency="EUR")),
        "imported before": finance.file("0", "5", finance.line("5", days_ago=2), days_ago=2, name="ONE"),
        "today is only": finance.file("1", "1", days_ago=-3),
        "it closes at 9.00 USD": finance.file("1", "9"),
        "no instruction that we have sent": pain002("OTHER", "RJCT"),
    }
    for cause, content in refused.items():
        with pytest.raises((Refusal, UnreadableBankFile), match=cause):
            await finance.import_file(content)
    assert await finance.books.value("SELECT count(*) FROM bank_files WHERE refused IS NOT NULL") == len(refused)
    operating = await finance.import_statement("7", "9", finance.line("2"), account=finance.bank.operating_account)
    assert [each.state for each in operating.statements] == ["operating"]
    assert await finance.balances("client_bank", "operating_bank") == [100, 0]
    assert "The latest covers" in (await finance.close()).reasons[0]


async def test_a_statement_waits_for_the_missing_one_before_it(finance):
    await finance.import_statement("0", "1", finance.line("1", days_ago=3), days_ago=3, name="ONE")
    [waiting] = (await finance.import_statement("3", "7", finance.line("4"), name="THREE")).statements
    assert waiting.state == "waiting" and "ONE closed at 1.00 USD, and THREE opens at 3.00 USD" in waiting.note
    assert (await finance.close()).reasons == [waiting.note]
    filled = await finance.import_statement("1", "3", finance.line("2", days_ago=2), days_ago=2, name="TWO")
    assert [(each.name, each.state) for each in filled.statements] == [("TWO", "taken"), ("THREE", "taken")]
    assert (await finance.close()).proved
    assert await finance.balances("client_bank") == [700]


async def test_the_banks_corrected_statement_replaces_its_latest(finance):
    await finance.settle(await finance.sell())
    stays = finance.line("1.00")
    goes = [finance.line("2.00"), finance.line("-0.50", code=CHARGE), finance.line("98.80", "batch-000001")]
    await finance.import_file(wrong := finance.file("0", "101.30", stays, *goes, name="S"))
    right = finance.file("0", "5.00", stays, finance.line("4.00"), name="S")
    twice = await asyncio.gather(*(finance.import_file(right, replacing=True) for _ in range(2)))
    assert sorted(each.statements[0].state for each in twice) == ["repeated", "taken"]
    for content, replacing in ((right + b"\n", True), (wrong, False), (wrong, True)):
        assert (await finance.import_file(content, replacing=replacing)).statements[0].state == "repeated"
    assert await finance.balances("client_bank", "bank_charges") == [500, 0]
    assert await finance.open_breaks() == [-9_880, 100, 400]
    assert "does not cover 97.64 USD" in (await finance.close()).reasons[0]
    await finance.import_file(
        finance.file("0", "3.00", stays, goes[0], name="S"), replacing=True
    )  # and corrected again
    assert await finance.balances("client_bank", "bank_charges") == [300, 0]
    assert await finance.open_breaks() == [-9_880, 100, 200]
    assert await finance.findings() == []


async def test_a_sale_is_settled_and_paid_out_after_a_later_version_has_added_columns(finance):
    await finance.settle(line(gross=300, ref="nobody", batch="odd"))  # so that the connections have its statements
    await add_a_column_to_every_table(finance.settings.books)
    await finance.settle(line(gross=400, ref="no_one", batch="odder"))
    await finance.funded()
    assert len((await finance.pay())[1]) == 1


async def test_payouts_are_confirmed_rejected_and_returned_and_one_paid_twice_is_a_break(finance):
    await finance.funded(sales=3)
    await finance.approve(SWEEP, 100)
    file, (kept, returned, rejected, _) = await finance.pay()
    report = pain002(file, "PART", "", [(rejected, "RJCT"), (kept, "ACCP")])
    assert [(await finance.import_file(report)).rejections for _ in range(2)] == [1, 0]
    finance.move_to("12:00")
    as_one = entry("-196.28", finance.day(), f"<Btch><PmtInfId>{file}</PmtInfId></Btch>")
    lines = [
        as_one,
        finance.line("97.64", end_to_end=returned, returned="AC01"),
        finance.line("-97.64", end_to_end=kept),
    ]
    done = await finance.import_statement("296.40", "100.12", *lines)
    assert (done.payouts, done.corrections, done.returns, done.breaks) == (2, 1, 1, 1)
    statuses = await finance.books.fetch("SELECT key, status, body->>'failure_code' FROM payouts")
    assert {key: (status, code or None) for key, status, code in statuses} == {
        kept: ("paid", None),
        returned: ("failed", "AC01"),
        rejected: ("failed", "AC04"),
    }
    assert await finance.balances("client_bank", "payouts_in_transit", "merchant_available") == [10_012, 0, -19_528]
    assert "top-up of 95.16 USD" in (await finance.close()).reasons[0]
    assert await finance.findings() == []


async def test_a_rejection_as_a_duplicate_or_in_another_files_report_restores_no_balance(finance):
    await finance.funded(sales=2)
    file, keys = await finance.pay()
    await finance.approve(SWEEP, 100)
    other, _ = await finance.pay()
    for report in (
        pain002(file, "RJCT", "", [(keys[0], "RJCT")]).replace(b"FF01", b"DU01"),
        pain002(file, "PART", "", [(keys[0], "RJCT")]).replace(b"AC04", b"AM05"),
        pain002(other, "PART", "", [(keys[1], "RJCT")]),
    ):
        done = [await finance.import_file(report) for _ in range(2)]
        assert [(each.rejections, each.breaks) for each in done] == [(0, 1), (0, 0)]
    assert await finance.balances("payouts_in_transit", "merchant_available") == [-19_528, 0]


async def test_a_rejected_payout_that_the_bank_paid_after_all_is_not_paid_again_until_the_money_is_back(finance):
    await finance.funded(sales=2)
    file, (rejected, _) = await finance.pay()
    await finance.import_file(pain002(file, "PART", "", [(rejected, "RJCT")]))
    await finance.approve(TOP_UP, 10_000)  # so that the proof does not stop it
    finance.move_to("12:00")
    whole_file = entry("-195.28", finance.day(), f"<Btch><PmtInfId>{file}</PmtInfId></Btch>")
    done = await finance.import_statement("197.60", "102.32", whole_file, finance.line("100.00"))
    assert (done.payouts, done.breaks, (await finance.close()).proved) == (1, 1, True)
    run = await run_payouts(finance.settings, clock=finance.clock)
    assert (run.payouts, [each.cause for each in run.skipped]) == ([], ["unexplained_debit"])
    await finance.import_statement(
        "102.32", "199.96", finance.line("97.64", end_to_end=rejected, days_ago=0), days_ago=0
    )
    assert len((await finance.pay())[1]) == 1


async def test_an_opening_balance_and_top_ups_are_matched_whichever_comes_first(finance):
    await finance.import_statement("50.00", "57.00", finance.line("7.00"))
    assert "approved as an opening balance" in (await finance.close()).reasons[0]
    await finance.approve(OPENING_BALANCE, 5_000)
    assert (await finance.close()).proved
    assert await finance.open_breaks() == [700]
    for amount in (700, 300):
        await finance.approve(TOP_UP, amount)
    proof = await finance.close()
    assert (proof.proved, proof.payable, await finance.open_breaks()) == (True, {"usd": 5_700}, [])
    finance.move_to("12:00")
    await finance.import_statement("57.00", "57.00")
    assert "They differ by 3.00 USD" in (await finance.close()).reasons[0]
    finance.move_to("12:00")
    assert (await finance.import_statement("57.00", "60.00", finance.line("3.00"))).corrections == 1
    assert (await finance.close()).payable == {"usd": 6_000}
    assert await finance.balances("client_bank", "equity", "break") == [6_000, -6_000, 0]
    assert await finance.findings() == []


async def test_a_sweep_may_be_in_transit_for_some_days_unless_the_bank_rejects_it(finance):
    await finance.funded()
    await finance.pay()
    await finance.approve(SWEEP, 100)
    finance.move_to("12:00", days_later=6)  # in which no run could send it
    await finance.import_statement("98.80", "98.80")
    assert (await finance.close()).proved
    _, [key] = await finance.pay()
    finance.move_to("12:00")
    await finance.import_statement("98.80", "98.80")
    assert (await finance.close()).payable == {"usd": 16}
    finance.move_to("12:00", days_later=4)
    await finance.import_statement("98.80", "98.80")
    assert "They differ by 1.00 USD" in (await finance.close()).reasons[0]
    finance.move_to("12:00")
    assert (await finance.import_statement("98.80", "97.80", finance.line("-1.00", end_to_end=key))).corrections == 1
    assert (await finance.close()).proved
    await finance.approve(SWEEP, 16)
    file, _ = await finance.pay()
    assert [(await finance.import_file(pain002(file, "RJCT"))).breaks for _ in range(2)] == [1, 0]
    assert "They differ by 0.16 USD" in (await finance.close()).reasons[0]


async def test_the_inbox_reads_each_file_once_when_it_has_stopped_growing(finance, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    (folder / "notes.txt").write_text("not a statement")
    with (folder / "huge.xml").open("wb") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    content = finance.file("0", "0")
    async with sftp_server(folder, tmp_path / "key") as place:
        inbox = BankInbox(finance.books, finance.bank, place, finance.clock)
        for part in (content[:200], content):
            (folder / "statement.xml").write_bytes(part)
            await inbox.poll()
        await inbox.poll()
    files = await finance.books.fetch("SELECT name, imported FROM bank_files ORDER BY name")
    assert [tuple(each) for each in files] == [("notes.txt", False), ("statement.xml", True)]
    assert inbox.unfetched == 1


async def test_audit_finds_files_and_lines_that_were_altered_after_import(finance):
    await finance.import_statement("0", "0.70", finance.line("1.00"), finance.line("-0.30", code=CHARGE))
    owner = await asyncpg.connect(finance.settings.books.owner_url)
    await owner.execute("UPDATE bank_files SET content = ''; UPDATE bank_lines SET amount = 2 WHERE meaning = 'break'")
    await owner.close()
    assert await finance.findings() == [
        "bank_file_changed",
        "bank_lines_differ",
        "bank_line_unrecorded",
        "bank_line_unowned",
    ]
