"""However statements are cut, repeated or reordered, each entry is imported once."""

from datetime import date, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.books.bank.formats.model import Statement, StatementEntry, balance_cutoff
from gateway.books.bank.statement_sequence import (
    AccountHistory,
    Addition,
    Contradiction,
    Gap,
    ImportedEntry,
    ImportedStatement,
    check_continuity,
    skips_numbers,
)


def day(number):
    return date(2031, 3, 1) + timedelta(number)


def statement(name, opening, *entries, until=0, format="camt.053", sequence=None):
    """Each entry is its day, amount and reference."""
    until_ms, through = balance_cutoff(day(until))
    closing = opening + sum(amount for _, amount, _ in entries)
    booked = tuple(StatementEntry(day(number), amount, reference, ()) for number, amount, reference in entries)
    said = {"opening": opening, "closing": closing, "until_ms": until_ms, "through": through, "entries": booked}
    return Statement(format=format, account="A", currency="usd", name=name, sequence=sequence, **said)


class Account:
    def __init__(self, *statements):
        self.latest, self.imported, self.taken = None, [], []
        for each in statements:
            assert isinstance(self.offer(each), Addition)

    def offer(self, new):
        verdict = check_continuity(
            new, AccountHistory(self.latest, self.imported, [t for t in self.taken if t.until_ms == new.until_ms])
        )
        if isinstance(verdict, Addition):
            self.taken.append(
                ImportedStatement(0, new.name, new.sequence, new.opening, new.closing, new.until_ms, new.through)
            )
            self.latest = self.taken[-1] if verdict.is_latest else self.latest
            self.imported += [
                ImportedEntry(each.day, each.amount, each.reference, new.format, 0, 0) for each in verdict.entries
            ]
        return verdict


FIRST = statement("1", 0, (0, 100, "a"), (0, -30, "b"), sequence=1)


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.lists(st.lists(st.sampled_from([5, 7, 20]), max_size=3), min_size=1, max_size=6), st.data())
def test_any_overlapping_statements_in_any_order_give_each_entry_once(days, data):
    def cut(name, first, last, format):
        entries = [
            (number, amount, f"{number}.{index}" if format == "camt.053" else "")
            for number in range(first, last + 1)
            for index, amount in enumerate(days[number])
        ]
        return statement(str(name), sum(map(sum, days[:first])), *entries, until=last, format=format)

    a_day = st.integers(0, len(days) - 1)
    spans = [
        *map(sorted, data.draw(st.lists(st.tuples(a_day, a_day), max_size=4))),
        *zip(*[range(len(days))] * 2, strict=True),
    ]
    formats = st.sampled_from(["camt.053", "MT940"])
    left = data.draw(st.permutations([cut(name, *span, data.draw(formats)) for name, span in enumerate(spans)]))
    account = Account()
    for _ in spans:
        verdicts = [account.offer(each) for each in left]
        assert not [each for each in verdicts if isinstance(each, Contradiction)]
        left = [each for each, verdict in zip(left, verdicts, strict=True) if isinstance(verdict, Gap)]
    assert not left
    assert sorted((each.day, each.amount) for each in account.imported) == sorted(
        (day(number), amount) for number, amounts in enumerate(days) for amount in amounts
    )
    assert (account.latest.closing, account.latest.through) == (sum(map(sum, days)), day(len(days) - 1))


def test_the_same_amount_twice_in_a_day_is_two_entries_when_the_balances_say_so():
    account = Account(statement("1", 0, (0, 10, "")))
    assert len(account.offer(statement("2", 10, (0, 10, ""))).entries) == 1


def test_a_gap_names_both_of_its_sides():
    verdict = Account(FIRST).offer(statement("3", 90, (2, 1, "d"), until=2))
    assert verdict == Gap(
        "A statement of A is missing: 1 closed at 0.70 USD, and 3 opens at 0.90 USD. Import what lies between them."
    )


def test_a_later_statement_that_is_back_at_an_earlier_balance_is_still_a_gap():
    assert isinstance(Account(FIRST).offer(statement("3", 0, sequence=3)), Gap)


def test_a_missing_statement_that_left_the_balance_alone_is_named_and_imported_when_it_comes():
    account, third = Account(FIRST), statement("3", 70, until=2, sequence=3)
    assert skips_numbers(third, account.latest)
    account.offer(third)
    late = account.offer(statement("2", 70, (1, 9, "c"), (1, -9, "d"), until=1, sequence=2))
    assert (len(late.entries), late.is_latest) == (2, False)


def test_an_edited_statement_contradicts_its_original_under_any_name():
    account = Account(FIRST, statement("2", 70, until=1))
    for name in ("1", "other"):
        for edited in (
            statement(name, 0, (0, 101, "a"), (0, -30, "b")),
            replace(FIRST, name=name, opening=1, closing=71),
        ):
            assert isinstance(account.offer(edited), Contradiction)
    longer = statement("1", 0, (0, 100, "a"), (0, -30, "b"), (0, 5, "c"), sequence=1)
    assert isinstance(Account(FIRST).offer(longer), Contradiction)


def test_a_first_statement_opens_at_zero_or_at_an_approved_balance():
    first = statement("1", 500)
    assert "opening balance" in check_continuity(first, AccountHistory(openings=[499])).cause
    assert check_continuity(first, AccountHistory(openings=[500])) == Addition((), is_latest=True)


def test_a_statement_dated_by_the_day_may_come_before_a_timed_one_of_that_day():
    def at(hour, timed):
        return replace(timed, until_ms=timed.until_ms - (24 - hour) * 3_600_000, through=day(-1))

    as_mt940 = statement("M", 0, (0, 100, ""), format="MT940")
    morning, noon = at(9, statement("1", 0, (0, 100, "a"))), at(12, statement("2", 100, (0, -30, "b")))
    for order in ((as_mt940, noon, morning), (morning, as_mt940, noon), (morning, noon, as_mt940)):
        account = Account(*order)
        assert ([each.amount for each in account.imported], account.latest.closing) == ([100, -30], 70)
