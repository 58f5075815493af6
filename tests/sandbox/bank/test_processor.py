"""The simulated bank keeps its own books, executes each instruction as often as it is sent, and writes valid XML."""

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


class SimulatedBank:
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
        self.summary = write_statement(self.settings, self.out, NOW_MS, **options)
        self.all = read_bank_file(self.out.read_bytes())
        return next(each for each in self.all if each.account == self.bank.client_accounts["usd"])


@pytest.fixture
def simulated(tmp_path):
    return SimulatedBank(tmp_path)


def moves(statement):
    return [(line.amount, line.end_to_end, line.return_code) for each in statement.entries for line in each.lines]


def test_a_statement_with_no_movement_still_has_every_account(simulated):
    simulated.statement()
    assert {(each.currency, each.closing) for each in simulated.all} == {(currency, 0) for currency in EXPONENTS}


def test_each_statement_continues_the_last_and_the_whole_one_starts_at_the_opening(simulated):
    for _ in range(2):
        pay_in(simulated.settings, "card_a", "B1", 9_880, "usd", NOW_MS - 5)
    first = simulated.statement()
    book_line(simulated.settings, NewLine("charge", 30, "USD"), NOW_MS)
    second, whole = simulated.statement(), simulated.statement(from_opening=True)
    assert [(each.opening, each.closing) for each in (first, second, whole)] == [(0, 9_880), (9_880, 9_850), (0, 9_850)]
    assert whole.entries == first.entries + second.entries
    assert first.until_ms < second.until_ms < whole.until_ms


def test_an_instruction_is_executed_once_each_time_that_it_is_sent(simulated):
    for _ in range(2):
        simulated.instruct(PAYEE)
        assert moves(simulated.statement()) == [(-700, "KEY0", "")]
    assert (moves(last := simulated.statement()), last.closing) == ([], -1_400)


def test_the_made_up_accounts_get_a_rejection_now_and_a_return_later(simulated):
    simulated.instruct(*REJECTING, *RETURNING)
    assert moves(simulated.statement()) == [(-700, "KEY1", "")]
    [report] = simulated.summary.reports
    [rejection] = read_bank_file(Path(report).read_bytes()).rejections
    assert (rejection.message, rejection.end_to_end, rejection.code) == ("F1", "KEY0", "AC04")
    assert moves(simulated.statement()) == [(700, "KEY1", "AC01")]


def test_a_statement_that_cannot_be_written_loses_nothing(simulated, tmp_path):
    simulated.instruct(PAYEE)
    with pytest.raises(IsADirectoryError):
        write_statement(simulated.settings, tmp_path, NOW_MS)
    assert moves(simulated.statement()) == [(-700, "KEY0", "")]


def test_statements_are_valid_with_every_kind_of_line(simulated):
    schema = etree.XMLSchema(file=sample_path("iso20022/camt.053.001.02.xsd"))
    simulated.instruct(PAYEE, *RETURNING, simulated.bank.operating_account)
    pay_in(simulated.settings, "card_a", "B1", -18_600, "kwd", NOW_MS)
    for kind in ("charge", "interest", "credit", "debit"):
        book_line(simulated.settings, NewLine(kind, 5, "jpy", "<é> & so on"), NOW_MS)
    for _ in range(2):
        simulated.statement()
        schema.assertValid(etree.parse(simulated.out))
    assert [each.closing for each in simulated.all if each.account == simulated.bank.operating_account] == [700]
