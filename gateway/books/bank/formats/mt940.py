"""Reads MT940 statements. The mt-940 package parses the tags, and this refuses what it would skip in silence."""

import logging
import re
from datetime import timedelta
from typing import Any

import mt940

from gateway.books.bank.formats.model import (
    BookedLine,
    Statement,
    StatementEntry,
    UnreadableBankFile,
    balance_cutoff,
    clean_text,
    normalize_account,
    parse_amount,
    require_balanced,
)

logging.getLogger("mt940").setLevel(logging.CRITICAL)  # it would log a faulty line whole, account numbers and all

_START = re.compile(r"^(?=:20:)", re.MULTILINE)
_TAG = re.compile(r"^:(2[58]|6[012])[A-Z]?:(.*)", re.MULTILINE)
# The package would cut a longer amount short, and would take a colon that is alone on its line for the start of a tag.
_BALANCE = r"[CD]\d{6}[A-Z]{3}(?![\d,]{17})\d+(,\d*)?\s*(-.*)?"
_LONE_COLON = re.compile(r"^:(?=[^\S\n]*$)", re.MULTILINE)
_SHAPES = {
    "25": (re.compile(r".*\w.*"), "an account"),
    "28": (re.compile(r"\d{1,5}(/?\d{1,5})?\s*"), "a statement's number, as 12/1"),
    "60": (re.compile(_BALANCE), "a balance, as C311231EUR1234,56"),
    "61": (
        re.compile(r"\d{6}(\d{4}| {4})?R?[CD][A-Z]? ?(?![\d,]{16})\d+(,\d*)?[A-Z][A-Z0-9 ]{3}.*"),
        "an entry, as 311231D12,50NTRF",
    ),
    "62": (re.compile(_BALANCE), "a balance, as C311231EUR1234,56"),
}
_BIC_BEFORE = re.compile(r"^[A-Z]{6}[A-Z0-9]{2,5}/")
_SUBFIELD = re.compile(r"\?\d\d")  # German banks cut a description into numbered pieces
_END_TO_END = re.compile(r"/EREF/([^/]+)|EREF\+(.+?)(?=[A-Z]{4}\+|\s|$)")
_GROUP = re.compile(r"/[PK]REF/([^/]+)|KREF\+(.+?)(?=[A-Z]{4}\+|\s|$)")
_RETURN = re.compile(r"/RTRN/([A-Z0-9]{4})")
_NO_REFERENCE = {"", "NONREF", "NOTPROVIDED", "EREF", "PREF", "KREF+"}


def read_mt940(content: bytes) -> list[Statement]:
    # Amounts and references are ASCII, so a name in another encoding costs only its accents.
    text = "\n".join(content.decode("utf-8-sig", "replace").splitlines()).replace("{4::20:", "{4:\n:20:")
    before, *blocks = _START.split(_LONE_COLON.sub(" :", text))
    if not blocks or _TAG.search(before):
        raise UnreadableBankFile(
            "It is neither XML nor MT940, whose statements each begin with a :20: line. "
            "Give the file as the bank sent it, unzipped and in UTF-8."
        )
    statements, number = [], before.count("\n") + 1
    for block in blocks:
        statements.append(_statement(block, number))
        number += block.count("\n")
    return statements


def _statement(block: str, number: int) -> Statement:
    where = f"Line {number}"
    parsed = mt940.models.Transactions(
        {"post_transaction_details": []}, {61: mt940.tags.StatementGLS()}, options=mt940.Options.all()
    )
    tags = _checked_tags(block, number)
    try:
        parsed.parse(block[: tags[-1].end()])  # what follows describes the statement, and not its last entry
    except (RuntimeError, ValueError, ArithmeticError) as error:
        cause = clean_text(str(error.args[0]))[:100]
        raise UnreadableBankFile(f"{where}: this statement has a tag that cannot be read ({cause}).") from None
    opening, closing = (
        next(value for key, value in parsed.data.items() if key.endswith(f"{end}_balance"))
        for end in ("opening", "closing")
    )
    currency = opening.amount.currency.lower()
    if closing.amount.currency.lower() != currency:
        raise UnreadableBankFile(
            f"{where}: it opens in {opening.amount.currency} and closes in {closing.amount.currency}."
        )
    until_ms, through = balance_cutoff(closing.date)
    sequence, page = parsed.data.get("statement_number"), int(parsed.data.get("sequence_number") or 1)
    name = f"{clean_text(parsed.data['transaction_reference'])} {sequence or ''}".strip() + (
        f"/{page}" if page > 1 else ""
    )
    account = normalize_account(_BIC_BEFORE.sub("", tags[0][2].strip()))
    statement = Statement(
        format="MT940",
        account=account.removesuffix(currency.upper()),
        currency=currency,
        name=name,
        sequence=int(sequence or 0) or None,
        opening=_minor(opening.amount, currency, where),
        closing=_minor(closing.amount, currency, where),
        until_ms=until_ms,
        through=through - timedelta(0 if "intermediate_closing_balance" not in parsed.data else 1),
        entries=tuple(_entry(each.data, currency, where) for each in parsed),
    )
    return require_balanced(statement, f"{where}, statement {name}")


def _checked_tags(block: str, number: int) -> list[re.Match[str]]:
    """From the account to the closing balance."""
    tags = list(_TAG.finditer(block))
    for tag in tags:
        shape, wanted = _SHAPES[tag[1]]
        if not shape.fullmatch(tag[2].lstrip()):
            line = number + block.count("\n", 0, tag.start())
            raise UnreadableBankFile(f"Line {line}: {clean_text(tag[0])[:60]!r} is not {wanted}.")
    if not re.fullmatch(r"25(28)?60(61)*62", "".join(tag[1] for tag in tags)):
        raise UnreadableBankFile(
            f"Line {number}: a statement needs :25:, then :60F:, its :61: entries and :62F:. This one may be cut short."
        )
    return tags


def _entry(data: dict[str, Any], currency: str, where: str) -> StatementEntry:
    amount = _minor(data["amount"], currency, where)
    # Banks break a description at a fixed width, even in the middle of a word.
    details = data.get("transaction_details") or ""
    joined = _SUBFIELD.sub("", details.replace("\n", ""))
    reference = (data.get("customer_reference") or "").strip()
    returned = _RETURN.search(joined)
    line = BookedLine(
        amount,
        end_to_end=_find_reference(_END_TO_END, joined)
        or ("" if reference in _NO_REFERENCE else clean_text(reference)),
        group=_find_reference(_GROUP, joined),
        text=clean_text(f"{_SUBFIELD.sub(' ', details)} {data.get('extra_details') or ''}"),
        code=data["id"].strip(),
        reverses=data["status"].startswith("R") or data["id"] == "NRTI" or returned is not None,
        return_code=returned[1] if returned else "",
    )
    day, bank_reference = data.get("entry_date") or data["date"], (data.get("bank_reference") or "").strip()
    own_reference = "" if bank_reference in _NO_REFERENCE else clean_text(bank_reference)
    return StatementEntry(balance_cutoff(day)[1], amount, own_reference, (line,))


def _find_reference(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    found = clean_text(match[1] or match[2]) if match else ""
    return "" if found in _NO_REFERENCE else found


def _minor(amount: mt940.models.Amount, currency: str, where: str) -> int:
    return (-1 if amount.amount < 0 else 1) * parse_amount(f"{abs(amount.amount):f}", currency, where)
