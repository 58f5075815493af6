"""Parses and validates a rulebook, which is a TOML file of posting rules.

A rule's amounts are only sums and differences of a fact's amounts, so the parser can prove that it always balances.
"""

import base64
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from importlib import resources

import msgspec
from msgspec import Struct

from gateway.books.ledger.chart_of_accounts import CHART, HolderKind
from gateway.books.ledger.rules.facts import AMOUNTS
from gateway.core.errors import Refusal

MAX_FILE_CHARS = 100_000  # the packaged rules are about 3,000
MAX_LINE_CHARS = 1_000  # the TOML reader takes quadratic time and memory on a long dotted key
MAX_TERMS = 9  # in one sum; a fact has four amounts

_AMOUNT_NAMES = ("amount", "fee", "tax", "cost")
_SUM = re.compile(rf"[a-z_]+(?:[+-][a-z_]+){{0,{MAX_TERMS - 1}}}")
_TERM = re.compile(r"([+-]?)([a-z_]+)")


class _RuleText(Struct, forbid_unknown_fields=True):
    debit: dict[str, str]
    credit: dict[str, str]


class _RuleFile(Struct, forbid_unknown_fields=True):
    rules: dict[str, _RuleText]
    changes: list[str] = []


class Leg(Struct, frozen=True, gc=False):
    """One account of a rule, with the coefficient of each of the fact's amounts. Debits are positive."""

    account: str
    kept_for: HolderKind
    amount: int
    fee: int
    tax: int
    cost: int


class Rulebook(Struct, frozen=True):
    version: str  # a hash of the parsed rules, so comments, layout and order do not change it
    rules: Mapping[str, tuple[Leg, ...]]
    changes: tuple[str, ...]  # the kinds of fact whose rules it declares to differ from the previous version's
    text: str


def parse_rulebook(text: str) -> Rulebook:
    """Refuses a file that could post an unbalanced transaction, naming each fault."""
    if len(text) > MAX_FILE_CHARS:
        raise Refusal(None, f"A file of posting rules has at most {MAX_FILE_CHARS} characters.")
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MAX_LINE_CHARS:
            raise Refusal(None, f"Line {number} of the posting rules has over {MAX_LINE_CHARS} characters. Split it.")
    text = text.removeprefix("\ufeff")
    try:
        file = msgspec.toml.decode(text, type=_RuleFile)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(None, f"The posting rules cannot be read: {error}") from None
    if problems := list(_problems(file)):
        raise Refusal(None, " ".join(problems))
    rules = {kind: _legs(rule) for kind, rule in sorted(file.rules.items())}
    changes = tuple(sorted(set(file.changes)))
    meaning = {
        kind: [(leg.account, leg.amount, leg.fee, leg.tax, leg.cost) for leg in legs] for kind, legs in rules.items()
    }
    digest = hashlib.sha256(msgspec.json.encode([meaning, changes])).digest()
    return Rulebook("pr_" + base64.b32encode(digest[:15]).decode().lower(), rules, changes, text)


@functools.cache
def default_rulebook() -> Rulebook:
    return parse_rulebook((resources.files("gateway.books.ledger") / "rulebooks/default.toml").read_text("utf-8"))


def require_complete(rulebook: Rulebook) -> None:
    """For a new version only. A stored one may be older than some kinds of fact."""
    if missing := AMOUNTS.keys() - rulebook.rules.keys():
        raise Refusal(None, f"The posting rules have no rule for {', '.join(sorted(missing))}. Add one for each.")


def _problems(file: _RuleFile) -> Iterator[str]:
    for kind in sorted({*file.rules, *file.changes} - AMOUNTS.keys()):
        yield f"{kind} is not a kind of fact. The kinds are {', '.join(AMOUNTS)}."
    for kind, rule in file.rules.items():
        if kind in AMOUNTS:
            yield from list(_line_problems(kind, rule)) or _balance_problems(kind, _legs(rule))


def _line_problems(kind: str, rule: _RuleText) -> Iterator[str]:
    for account, written in (*rule.debit.items(), *rule.credit.items()):
        if account not in CHART:
            yield f"{kind}: {account} is not in the chart of accounts."
        packed = "".join(written.split())
        if not _SUM.fullmatch(packed) or any(name not in AMOUNTS[kind] for _, name in _TERM.findall(packed)):
            yield f"{kind}: {account} must be {', '.join(AMOUNTS[kind])}, or several of them joined by + and -."


def _balance_problems(kind: str, legs: tuple[Leg, ...]) -> Iterator[str]:
    if not any(leg.amount for leg in legs):
        yield f"{kind} does not move the amount. Give it a debit and a credit."
    for name in _AMOUNT_NAMES:
        if excess := sum(getattr(leg, name) for leg in legs):
            more, less = ("debits", "credits") if excess > 0 else ("credits", "debits")
            yield f"{kind} does not balance: it {more} {name} more often than it {less} it."


def _legs(rule: _RuleText) -> tuple[Leg, ...]:
    coefficients = {account: dict.fromkeys(_AMOUNT_NAMES, 0) for account in sorted({*rule.debit, *rule.credit})}
    for side, lines in ((1, rule.debit), (-1, rule.credit)):
        for account, written in lines.items():
            for sign, name in _TERM.findall("".join(written.split())):
                coefficients[account][name] += -side if sign == "-" else side
    return tuple(Leg(account, CHART[account].kept_for, **counts) for account, counts in coefficients.items())
