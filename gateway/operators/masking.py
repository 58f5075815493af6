"""Masks amounts, identifiers and third parties' text in what an operator sees, until they elevate."""

import re
from collections.abc import Container, Iterable
from typing import Any

HIDDEN = "••••"

_OUR_ID = re.compile(r"([a-z]+_)[0-9A-Za-z]{18}([0-9A-Za-z]{4})")
_PIECES = re.compile(
    r"""
    (?P<kept> \b(?: \d{4}-\d\d-\d\d (?:T[\d:.]+Z)? | (?:prop|pol|rules)_\w+ | HTTP\ \d{3} ) \b(?![\w-]) )
  | (?: (?<!\ )(?P<padding>\ {2,200}) | (?<![\w.,]) ) -? \d[\d,]{0,30} (?:\.\d{1,18})? \ (?P<currency>[A-Z]{3})\b
  | (?P<theirs> (?<!\w)'[^'\n]{0,500}'(?!\w) | "[^"\n]{0,500}" | https?://\S+ | (?<=Minor\ )-?\d+ )
  | (?P<word> \w+ (?:[.,/@+-]\w+)* )
    """,
    re.VERBOSE,
)
_NAME = re.compile(r"[a-z_]{3,}\d{1,2}")  # as operator1
_LEDGER_ACCOUNT = re.compile(r"[a-z_]+")
_SMALL = re.compile(r"\d{1,3}(?:\.\d\d?(?=%)|h|\b(?![.,/@+-]\w))")
_COUNT = re.compile(r"(?<=: )\d{1,3}(?:,?\d{3})*(?=[.,]?(?:\s|$))")

# A field that is in none of these sets is masked, so a new field is safe by default.
_UNMASKED_FIELDS = frozenset(
    """action age_s at attempted attemptedAt attempts basis batches breaks charges classification closed_through code
    convergedAt corrections count created currency decided decidedAt decided_by decisions deposits different differences
    digest disputed dueAt entries entry expires flags format from graceExpiresAt hostSeq ing kind lines matched
    matchedRow method monthsInArrears moved next_inquiry object operator origin outcome overdue owner payouts period
    permittedActions policy position proposal proposed proposer provider queue received receivedAt records rejections
    added approver asOf case change for_s lastSrc removed returns revision role roles rule ruleVersion rules
    schemaVersion segment seq signals standing state status store through to transactions trigger type unmatched
    unposted unrouted waiting went_to would_go_to""".split()  # noqa: SIM905
)
_SENTENCE_FIELDS = frozenset({"cause", "detail", "effect", "message", "note", "problem", "reason", "reasons", "source"})
_FREE_FORM_FIELDS = frozenset({"metadata"})


def mask_identifier(text: str) -> str:
    """One of our ids keeps its prefix and its last four characters, so that two can be told apart."""
    if text.startswith(("prop_", "pol_")):  # they name a decision, not a payment
        return text
    found = _OUR_ID.fullmatch(text)
    return f"{found[1]}{HIDDEN}{found[2]}" if found else text and HIDDEN


def mask_ids(text: str) -> str:
    return _OUR_ID.sub(lambda found: mask_identifier(found[0]), text)


def mask_sentence(text: str, *, counts: bool = False, but: Container[str] = ()) -> str:
    """Hides quotations, URLs and anything with a digit in it, except dates.

    Pass `counts` for our own wording, where money always has its currency. A bare number is then shown as a count,
    unless it is in `but`.
    """

    def masked(piece: re.Match[str]) -> str:
        if piece["currency"]:
            # A column keeps its width, or else the padding would tell how long each amount is.
            return f"{HIDDEN} {piece['currency']}".rjust(len(piece[0]) if piece["padding"] else 0)
        if piece["theirs"]:
            return HIDDEN
        if not (word := piece["word"]) or _NAME.fullmatch(word):
            return piece[0]
        if (
            counts
            and word not in but
            and any((n := each.match(text, piece.start())) and n.end() == piece.end() for each in (_SMALL, _COUNT))
        ):
            return word
        return mask_identifier(word) if re.search(r"[\d@]|_[A-Z]", word) else word

    return _PIECES.sub(masked, text)


class Masker:
    """Masks a report's data and then its text. Every string that it hid in the data is hidden in the text too."""

    def __init__(self, unmasked: Iterable[str] = ()) -> None:
        """`unmasked` names further fields to show in this report."""
        self._unmasked = _UNMASKED_FIELDS.union(unmasked)
        self._hidden: set[str] = set()
        self._shown: set[str] = set()
        self._bare_amounts: set[str] = set()

    def mask_data(self, value: Any, field: str = "") -> Any:
        """JSON keeps its shape. A masked number is null."""
        if field == "examples":  # of differences, which are printed as they are stored, in minor units
            self._bare_amounts.update(re.findall(r"\d+", str(value)))
        if isinstance(value, dict):
            if field in _FREE_FORM_FIELDS:
                self._hidden.update(map(str, (*value, *value.values())))
                return {}
            return {mask_ids(name): self.mask_data(each, name) for name, each in value.items()}
        if isinstance(value, list):  # a struct that is stored as an array has no names to go by
            return [self.mask_data(each, field if isinstance(each, str) else "") for each in value]
        if isinstance(value, str):
            return self._string(value, field)
        return value if isinstance(value, bool) or field in self._unmasked or field.endswith("_ms") else None

    def _string(self, value: str, field: str) -> str:
        if field in _SENTENCE_FIELDS or (field in self._unmasked and " " in value):
            return mask_sentence(value, counts=field in self._unmasked)
        if field in self._unmasked or (field == "account" and _LEDGER_ACCOUNT.fullmatch(value)):
            self._shown.add(value)
            return mask_ids(value)
        self._hidden.add(value)
        return mask_identifier(value)

    def mask_text(self, text: str) -> str:
        # Our ids are found by their shape, so a long list of them costs no more than its length.
        theirs = [each for each in self._hidden - self._shown if each.strip() and mask_identifier(each) == HIDDEN]
        if theirs := [each for each in theirs if each in text]:
            longest_first = "|".join(map(re.escape, sorted(theirs, key=len, reverse=True)))
            text = re.sub(rf"(?<!\w)(?:{longest_first})(?![\w-])", HIDDEN, text)
        return mask_sentence(text, counts=True, but=self._bare_amounts)
