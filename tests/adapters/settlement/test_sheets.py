"""A file that a spreadsheet has saved gives the same lines, or an error that says why it cannot."""

import csv
import io
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from adapters.readers import READERS
from adapters.settlement import MAX_AMOUNT_MINOR, UnreadableFile
from adapters.sheets import BadCell
from adapters.sheets.cells import parse_amount, parse_time_ms
from gateway.core.money import format_money

FILES = Path(__file__).with_name("files")
HEADER = "batch;type;time;provider_ref;currency;amount;fee\n"
EDGES = "b;opening;2027-01-01;;;;\nb;closing;2027-03-01;;;;\n"


def read(name, content):
    report = READERS[name.replace("sandbox", "sandbox_card")](io.BytesIO(content))
    return [replace(line, number=0, label=line.label.lower()) for line in report], report.batches


def saved(name, separator=",", number=str, time=None, header=str, above="", gap="", encoding="utf-8"):
    def cell(text):
        if re.fullmatch(r"-?\d+\.\d+", text):
            return number(text)
        return datetime.fromisoformat(text).strftime(time) if time and text.startswith("2027-") else text

    names, *rows = csv.reader((FILES / f"{name}.csv").read_text().splitlines())
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\r\n" + gap)
    writer.writerows([map(header, names), *(map(cell, row) for row in rows)])
    return (above + text.getvalue()).encode(encoding)


def grouped(text):
    return re.sub(r"(\d)(\d{3}\.)", r"\1,\2", text)


SAVES = {
    "german": {
        "separator": ";",
        "number": lambda text: grouped(text).translate(str.maketrans(".,", ",.")),
        "time": "%d.%m.%Y %H:%M",
        "encoding": "cp1252",
        "above": "Abrechnung für Januar;;\r\n",
    },
    "american": {"number": lambda text: grouped(text).rstrip("0").rstrip("."), "time": "%m/%d/%y %I:%M %p"},
    "british": {"separator": "\t", "time": "%d/%m/%Y %H:%M:%S", "header": str.upper, "encoding": "utf-8-sig"},
    "accountant": {"number": lambda text: re.sub("^-(.*)", r"(\1)", text), "time": "%d-%b-%y %H:%M", "gap": ",,,\r\n"},
}


@pytest.mark.parametrize("name", ["sandbox", "stripe", "adyen"])
@pytest.mark.parametrize("save", SAVES)
def test_a_file_saved_again_gives_the_same_lines(name, save):
    assert read(name, saved(name, **SAVES[save])) == read(name, (FILES / f"{name}.csv").read_bytes())


def payments(*rows):
    text = HEADER + "".join(f"b;payment;{time};pay_1;{money};0\n" for time, money in rows) + EDGES
    return read("sandbox", text.encode())[0]


def test_an_ambiguous_date_is_resolved_by_a_later_one_or_refused():
    first, _ = payments(("01/02/2027", "USD;1"), ("02/13/2027", "USD;1"))
    assert first.at_ms == datetime(2027, 1, 2, tzinfo=UTC).timestamp() * 1_000
    with pytest.raises(UnreadableFile, match="Line 2: The date 01/02/2027 could have its day or its month first"):
        payments(("01/02/2027", "USD;1"), ("02/03/2027", "USD;1"))


def test_an_ambiguous_amount_is_resolved_by_a_later_one_or_refused():
    day = "2027-01-02"
    assert payments((day, "KWD;1,234"), (day, "KWD;0,5"))[0].gross == 1_234
    assert payments((day, "KWD;1,234"), (day, "KWD;0.5"))[0].gross == 1_234_000
    assert payments((day, "JPY;1.234"))[0].gross == 1_234
    with pytest.raises(UnreadableFile, match="Line 2: In the amount 1,234, ',' could mark decimals or thousands"):
        payments((day, "KWD;1,234"), (day, "KWD;5"))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(-MAX_AMOUNT_MINOR, MAX_AMOUNT_MINOR),
    st.sampled_from(["usd", "jpy", "kwd", "clf"]),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u202f"), (".", "'")]),
)
def test_an_amount_is_read_exactly_in_any_locale(amount, currency, marks):
    mark, group = marks
    whole, _, fraction = format_money(abs(amount), currency).split()[0].partition(".")
    text = "-" * (amount < 0) + f"{int(whole):,}".replace(",", group) + (mark + fraction).rstrip("0").rstrip(mark)
    assert parse_amount(text, currency, lambda: mark) == amount


@pytest.mark.parametrize(("text", "amount"), [("12,34,567.50", 123_456_750), ("1.25050E+03", 125_050), (".5", 50)])
def test_other_exact_spellings_of_an_amount_are_read(text, amount):
    assert parse_amount(text, "inr", lambda: None) == amount


@pytest.mark.parametrize("text", ["1.25E+03", "1,2,3", "1.2.3", "--5", "-", "1_0", "10.9901", "1" * 14, "NaN"])
def test_an_amount_is_never_rounded_or_guessed(text):
    with pytest.raises(BadCell):
        parse_amount(text, "usd", lambda: ".")


@pytest.mark.parametrize(
    "text", ["2027-01-12T15:45:00+05:30", "Jan 12, 2027 10:15 AM", "2027/1/12 10:15", "46399.4270833333"]
)
def test_other_spellings_of_a_time_are_read(text):
    assert parse_time_ms(text, lambda: None) == 1_799_748_900_000


@pytest.mark.parametrize("text", ["31/31/2027", "2027-02-30", "9999-01-01", "Foo 12 2027", "1/2/jan", "#####"])
def test_an_invalid_time_is_refused(text):
    with pytest.raises(BadCell):
        parse_time_ms(text, lambda: "day first")


def test_the_first_batchs_opening_keeps_its_century():
    assert parse_time_ms("1/1/70 0:00", lambda: None) == 0
