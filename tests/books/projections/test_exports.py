"""A statement as CSV, and the ledger as Beancount."""

import csv
import io
import re
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.books.ledger.periods import archive_periods, close_periods
from gateway.books.ledger.rules.post import day_of
from gateway.books.projections import csv_export
from gateway.books.projections.balances import balances_of
from gateway.books.projections.beancount_export import account_name, write_beancount
from gateway.books.projections.statements import StatementFilter, StatementRow
from gateway.core.clock import DAY_MS
from gateway.core.money import decimal_text
from gateway.events.statement_line import StatementLine
from tests.support.books import payment
from tests.support.ledger_records import history, movement


async def statement(ledger, wanted):
    out = io.StringIO(newline="")
    count = await csv_export.write_statement(ledger.books, wanted, out)
    rows = list(csv.DictReader(io.StringIO(out.getvalue(), newline="")))
    assert len(rows) == count
    return rows


async def test_the_running_balance_ends_at_the_merchants_balance_or_at_the_payouts_amount(ledger, monkeypatch):
    monkeypatch.setattr(csv_export, "PAGE_LINES", 16)
    records = history(150, currencies=("usd", "jpy", "kwd"))
    await ledger.append_to_books_log(*records)
    await ledger.start_poster()
    await ledger.balances()
    rows = await statement(ledger, StatementFilter("acct_a"))
    assert {row["currency"]: row["balance"] for row in rows} == {
        each.currency.upper(): decimal_text(each.pending + each.available, each.currency)
        for each in await balances_of(ledger.books, ["acct_a"])
    }
    for row in rows:
        assert Decimal(row["amount"]) - Decimal(row["fee"]) - Decimal(row["tax"]) == Decimal(row["net"])
    later = await statement(ledger, StatementFilter("acct_a", above=(records[len(records) // 2].at_ms, 0, 0)))
    assert 0 < len(later) < len(rows)
    assert later == rows[-len(later) :]
    own = [row for row in rows if row["kind"] == "payout_instructed"][-1]
    assert (await statement(ledger, StatementFilter("acct_a", payout=own["source"])))[-1]["balance"] == own["net"][1:]


def test_no_cell_of_text_can_be_a_formula():
    line = StatementLine("txn_1", "refund_created", "", "usd", 0, -1_050, -1_050, 0, 0, False)
    for text in ("=1+1", "+1", "-1", "@A1", "\t=1", " =1"):
        cells = csv_export.csv_cells(StatementRow(replace(line, source=text), (0, 0, 0), 0, text), 5)
        assert cells[5:] == [f"'{text}", f"'{text}", "USD", "-10.50", "0.00", "0.00", "-10.50", "0.05"]


def bean_check(path, text):
    path.write_text(text, "utf-8")
    command = [sys.executable, "-m", "beancount.scripts.check", "--no-cache", path]  # what `bean-check` runs
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


async def test_bean_check_accepts_the_export_with_the_ledgers_balances_and_notices_one_cent(ledger, tmp_path):
    empty = io.StringIO()
    assert await write_beancount(ledger.books, empty) == 0
    now_ms = ledger.clock.now_ms()
    await ledger.append_to_books_log(
        *history(60, currencies=("usd", "jpy", "kwd"), start_ms=now_ms - 2 * DAY_MS, step_ms=DAY_MS // 31),
        *payment(777, merchant='odd "name"\\ é_'),
        movement("payment_settled", 777, provider="card_a", fee=16, cost=9, about="ch_1"),
        movement("bank_charged", -12),
    )
    await ledger.start_poster()
    balances = await ledger.balances()
    await archive_periods(ledger.books, await close_periods(ledger.books, ledger.logs, now_ms))
    out = io.StringIO()
    assert await write_beancount(ledger.books, out) == await ledger.books.value("SELECT count(*) FROM transactions")
    text, path = out.getvalue(), tmp_path / "books.beancount"
    assert bean_check(path, text) == (0, "")

    end = day_of(now_ms) + timedelta(2)
    assert f"{end} balance Expenses:BankCharges  {decimal_text(balances['bank_charges'], 'usd')} ~ 0 USD" in text
    accounts = await ledger.books.value("SELECT count(DISTINCT (account, holder, currency)) FROM all_entries")
    assert len(re.findall(r"^\S+ balance ", text, re.MULTILINE)) == accounts

    # The transaction still balances, so only the assertions can tell.
    moved = text.replace("ClientBank  0.12 USD", "ClientBank  0.13 USD")
    status, said = bean_check(path, moved.replace("BankCharges  -0.12 USD", "BankCharges  -0.13 USD"))
    assert status == 1
    assert said.count("Balance failed") == 2


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sets(st.text("_-aA0é :", min_size=1, max_size=4), min_size=2, max_size=30))
def test_no_two_holders_share_an_account_name(holders):
    names = {account_name("merchant_pending", each) for each in holders}
    assert len(names) == len(holders)
    assert all(re.fullmatch("Liabilities:MerchantPending:Merchant-[A-Za-z0-9-]+", each) for each in names)
