"""The simulated bank keeps its own record, pays what it is told as often as it is told, and writes valid statements."""

from pathlib import Path

import msgspec
import pytest
from lxml import etree

from gateway.books.bank.formats.detection import read_bank_file
from gateway.books.payouts.bank_account import BankAccount
from gateway.books.payouts.sending.pain001 import Transfer, render
from gateway.core.money import EXPONENTS
from gateway.core.settings import Bank, Sandbox, Settings
from gateway.sandbox.bank.accounts import REJECTING, RETURNING, bank_settings
from gateway.sandbox.bank.processor import write_statement
from gateway.sandbox.bank.routes import NewLine, book_line
from gateway.sandbox.bank.store import pay_in
from tests.support.samples import sample_path

NOW_MS = 1_930_000_000_000
PAYEE = "DE89370400440532013000"


class Branch:
    def __init__(self, folder):
        self.bank, self.out = msgspec.convert(bank_settings(folder), Bank), folder / "statement.xml"
        self.settings = Settings("sandbox", bank=self.bank, sandbox=Sandbox("s" * 32, str(folder)))

    def instruct(self, *payees):
        transfers = [Transfer(f"KEY{n}", "", 700, "usd", BankAccount("A", to), "Pay") for n, to in enumerate(payees)]
        debtor, outbox = BankAccount("Us", self.bank.client_accounts["usd"]), Path(self.bank.outbox.path)
        outbox.mkdir(parents=True, exist_ok=True)
        (outbox / "F1.xml").write_bytes(render("pain.001.001.09", "F1", NOW_MS, debtor, transfers))

    def statement(self, **options):
        """The client account's in dollars."""
        self.written = write_statement(self.settings, self.out, NOW_MS, **options)
        self.all = read_bank_file(self.out.read_bytes())
        return next(each for each in self.all if each.account == self.bank.client_accounts["usd"])


@pytest.fixture
def branch(tmp_path):
    return Branch(tmp_path)


def moves(statement):
    return [(line.amount, line.end_to_end, line.return_code) for each in statement.entries for line in each.lines]


def test_a_bank_with_no_movement_still_states_every_account(branch):
    branch.statement()
    assert {(each.currency, each.closing) for each in branch.all} == {(currency, 0) for currency in EXPONENTS}


def test_each_statement_goes_on_from_the_last_and_all_goes_back_to_the_opening(branch):
    for _ in range(2):
        pay_in(branch.settings, "card_a", "B1", 9_880, "usd", NOW_MS - 5)
    first = branch.statement()
    book_line(branch.settings, NewLine("charge", 30, "USD"), NOW_MS)
    second, whole = branch.statement(), branch.statement(from_opening=True)
    assert [(each.opening, each.closing) for each in (first, second, whole)] == [(0, 9_880), (9_880, 9_850), (0, 9_850)]
    assert whole.entries == first.entries + second.entries
    assert first.until_ms < second.until_ms < whole.until_ms


def test_an_instruction_is_carried_out_once_each_time_that_it_is_sent(branch):
    for _ in range(2):
        branch.instruct(PAYEE)
        assert moves(branch.statement()) == [(-700, "KEY0", "")]
    assert (moves(last := branch.statement()), last.closing) == ([], -1_400)


def test_the_made_up_accounts_get_a_rejection_now_and_a_return_later(branch):
    branch.instruct(*REJECTING, *RETURNING)
    assert moves(branch.statement()) == [(-700, "KEY1", "")]
    [report] = branch.written.reports
    [rejection] = read_bank_file(Path(report).read_bytes()).rejections
    assert (rejection.message, rejection.end_to_end, rejection.code) == ("F1", "KEY0", "AC04")
    assert moves(branch.statement()) == [(700, "KEY1", "AC01")]


def test_a_statement_that_cannot_be_written_loses_nothing(branch, tmp_path):
    branch.instruct(PAYEE)
    with pytest.raises(IsADirectoryError):
        write_statement(branch.settings, tmp_path, NOW_MS)
    assert moves(branch.statement()) == [(-700, "KEY0", "")]


def test_statements_are_valid_with_every_kind_of_line(branch):
    schema = etree.XMLSchema(file=sample_path("iso20022/camt.053.001.02.xsd"))
    branch.instruct(PAYEE, *RETURNING, branch.bank.operating_account)
    pay_in(branch.settings, "card_a", "B1", -18_600, "kwd", NOW_MS)
    for kind in ("charge", "interest", "credit", "debit"):
        book_line(branch.settings, NewLine(kind, 5, "jpy", "<é> & so on"), NOW_MS)
    for _ in range(2):
        branch.statement()
        schema.assertValid(etree.parse(branch.out))
    assert [each.closing for each in branch.all if each.account == branch.bank.operating_account] == [700]
