"""Each adapter's reader of settlement files, and the amounts and times of `adapters.sheets`."""

import contextlib
import csv
import io
import re
from datetime import UTC, datetime
from fractions import Fraction
from functools import partial

from adapters.readers import READERS
from adapters.settlement import UnreadableFile
from adapters.sheets import BadCell
from adapters.sheets.cells import parse_amount, parse_time_ms
from gateway.core.money import EXPONENTS
from tests.fuzz.target import ROOT, Target, assert_showable, text_of

_SIMPLE_AMOUNT = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,2})?")
_NET_COLUMNS = {  # and their signs
    "stripe": {"net": 1},
    "adyen": {"Net Credit (NC)": 1, "Net Debit (NC)": -1},
}
_TIME_FORMATS = ("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %H:%M", "%d.%m.%Y", "%b %d, %Y %I:%M %p")


def report(name, data):
    found = READERS[name](io.BytesIO(data))
    return list(found), found.batches


def check_report(name, sample, data, result):
    lines, batches = result
    for line in lines:
        assert line.net == line.gross - line.cost
        assert max(map(abs, (line.gross, line.cost, line.net, line.at_ms))) < 2**63
        assert_showable(line.batch, line.provider_ref, line.reference, line.payment_ref, line.label)
    deposits = [deposit for batch in batches for deposit in batch.deposits]
    assert_showable(*(deposit.reference for deposit in deposits))
    moved = sum(line.net for line in lines if line.type != "payout")
    assert sum(deposit.amount - deposit.unexplained for deposit in deposits) == moved
    if data.isascii() and b"\r" not in data:
        assert report(name, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")) == result, "saving it again changed it"
    if name in _NET_COLUMNS and data.startswith(sample[: sample.index(b"\n") + 1]):
        rows = csv.DictReader(io.StringIO(text_of(data), newline=None), restval="", skipinitialspace=True)
        cells = [(sign, row[column] or "0") for row in rows for column, sign in _NET_COLUMNS[name].items()]
        if all(_SIMPLE_AMOUNT.fullmatch(cell) for _, cell in cells):
            ours = sum(Fraction(line.net, 10 ** EXPONENTS[line.currency]) for line in lines)
            assert ours == sum(sign * Fraction(cell) for sign, cell in cells), "a line was lost or misread"


def files(name, file):
    sample = (ROOT / "tests/adapters/settlement/files" / file).read_bytes()
    return Target(
        read=partial(report, name),
        samples=[sample],
        sources=f"adapters/{name.partition('_')[0]}/settlement.py",
        refusals=(UnreadableFile,),
        check=partial(check_report, name, sample),
    )


def check_amount(data, amount):
    text = text_of(data)
    with contextlib.suppress(ValueError):
        assert amount == Fraction(text) * 100 or re.search(r"\.[0-9]{3}\b", text)
    if "e" not in text.lower():
        assert str(abs(amount)).strip("0") == re.sub("[^0-9]", "", text).strip("0"), "a digit was lost"


def check_time(data, at_ms):
    text = text_of(data)
    for spelling in _TIME_FORMATS:
        with contextlib.suppress(ValueError):
            moment = datetime.strptime(text, spelling)  # noqa: DTZ007
            assert at_ms // 1000 == moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() // 1
    if clock := re.search(r"([0-9]+):[0-9:]+ ?[ap]m", text.lower()):
        assert int(clock[1]) <= 12, "an hour that no clock shows was read as another"


TARGETS = {
    "stripe-settlement": files("stripe", "stripe.csv"),
    "adyen-settlement": files("adyen", "adyen.csv"),
    "razorpay-settlement": files("razorpay", "razorpay.json"),
    "sandbox-settlement": files("sandbox_card", "sandbox.csv"),
    "sheets-amount": Target(
        read=lambda data: parse_amount(text_of(data), "usd", lambda: "."),
        samples=[b"-1250.50", b"1,234", b"(1.234.567,8)", b"$ 12,34,567.00", b"1.23456E+03", b"5-"],
        sources="adapters/sheets/cells.py",
        refusals=(BadCell,),
        check=check_amount,
    ),
    "sheets-time": Target(
        read=lambda data: parse_time_ms(text_of(data), lambda: "day first"),
        samples=[
            b"2027-01-12 10:15:00",
            b"2027-01-12T10:15:00+05:30",
            b"02/01/2027 10:15",
            b"12.01.2027",
            b"Jan 12, 2027 12:15 AM",
            b"46399.4270833",
        ],
        sources="adapters/sheets/cells.py",
        refusals=(BadCell,),
        check=check_time,
    ),
}
