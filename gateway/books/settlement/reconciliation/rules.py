"""The reconciliation rules: which payment, refund or dispute a settlement line is for, and whether it agrees with it.

They are pure functions. A line is `matched` if it agrees, `disputed` if it names an item and differs from it, and
`unmatched` if it names none. `disputed` is about the line: a buyer's dispute appears in a file as a chargeback.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal
from uuid import UUID

from msgspec import Struct

from adapters.settlement import LineType
from gateway.core.money import format_money
from gateway.events.settlement_evidence import MAX_TEXT_CHARS, ChargebackEvidence, SettledEvidence, Transition

ItemKind = Literal["charge", "capture", "refund", "dispute"]
# `held` is authorized and not captured. `undone` is reversed. `resubmitting` is posted, but rejected by the card
# scheme, and may yet be `done`. A dispute is `contested`, and then `done` if it was lost or `undone` if it was won.
ItemState = Literal["pending", "resubmitting", "held", "contested", "done", "undone", "failed"]
# `waiting` needs the api's verdict on a pending operation. `removed` was taken out of its batch by a restatement.
LineState = Literal["waiting", "matched", "unmatched", "disputed", "removed"]

BREAK_STATES = ("unmatched", "disputed")

# For each type of line that is about an item: the kinds that it may name, and the direction of its money.
ITEM_LINE_TYPES: Mapping[str, tuple[tuple[ItemKind, ...], int]] = {
    LineType.PAYMENT: (("charge", "capture"), 1),
    LineType.REFUND: (("refund",), -1),
    LineType.REFUND_REVERSAL: (("refund",), 1),
    LineType.CHARGEBACK: (("dispute",), -1),
    LineType.CHARGEBACK_REVERSAL: (("dispute",), 1),
}

_REVERSAL_TYPES: Mapping[str, str] = {
    LineType.REFUND: LineType.REFUND_REVERSAL,
    LineType.CHARGEBACK: LineType.CHARGEBACK_REVERSAL,
}
_OPEN_STATES = ("pending", "resubmitting")


class SettlementItem(Struct, frozen=True, gc=False):
    """What a line can settle: a charge, a capture, a refund or a dispute. A row of settlement_items."""

    id: str
    kind: ItemKind
    state: ItemState
    charge: str  # the attempt that it is, or belongs to
    merchant: str
    provider: str
    provider_ref: str
    currency: str
    amount: int  # of a charge: what was captured, once it has been
    fee: int  # that a charge earned, or a refund gave back
    ordinal: int = 0  # of a dispute, among its payment's disputes of the same amount


class SettlementLine(Struct, gc=False):
    """A row of settlement_lines."""

    key: UUID
    gross: int
    cost: int
    at_ms: int
    id: int
    batch: int
    number: int
    seq: int
    type: str
    provider_ref: str
    reference: str
    payment_ref: str
    label: str
    currency: str
    provider: str
    run: str
    state: LineState
    item: str | None

    @property
    def name(self) -> str:
        return line_name(self.id)


LINE_COLUMNS = ", ".join(SettlementLine.__struct_fields__)


class MatchResult(Struct, frozen=True, gc=False):
    state: LineState
    item: SettlementItem | None = None
    cause: str = ""
    evidence: Transition | None = None  # for the api, which may turn this into a match. `state` applies if it refuses
    expected_gross: int = 0  # set if the line has the item's currency and direction, and another amount


class MatchCandidates:
    """The items that some lines name, the other items of the same payments, and the lines matched to any of them."""

    def __init__(self, items: Iterable[SettlementItem], matched_lines: dict[tuple[str, str], int]) -> None:
        self.matched_lines = matched_lines  # each line's id, by item and type of line
        self.by_id = {item.id: item for item in items}
        self.by_ref: dict[str, list[SettlementItem]] = {}
        self.by_charge: dict[str, list[SettlementItem]] = {}
        for item in self.by_id.values():
            if item.provider_ref:
                self.by_ref.setdefault(item.provider_ref, []).append(item)
            if item.kind != "charge":
                self.by_charge.setdefault(item.charge, []).append(item)

    def parts_of(self, charge: str, kind: ItemKind) -> list[SettlementItem]:
        return [each for each in self.by_charge.get(charge, ()) if each.kind == kind]


def line_name(line_id: int) -> str:
    """A line's id in the ledger and among the breaks. Padded, so that new ids fall at the end of each index."""
    return f"line_{line_id:012}"


def match_lines(lines: Sequence[SettlementLine], candidates: MatchCandidates) -> list[MatchResult]:
    """In order, so that of two lines for one item the first settles it. Adds each match to `candidates`."""

    def settle(line: SettlementLine) -> MatchResult:
        result = match_line(line, candidates)
        if result.state == "matched" and result.item:
            candidates.matched_lines[result.item.id, line.type] = line.id
        return result

    first_pass = [settle(line) for line in lines]
    # The debit for a failed refund or a won chargeback matches only with its reversal, which may be further down.
    return [settle(line) if each.state == "disputed" else each for line, each in zip(lines, first_pass, strict=True)]


def match_line(line: SettlementLine, candidates: MatchCandidates) -> MatchResult:
    if line.type not in ITEM_LINE_TYPES:
        if line.type == LineType.UNKNOWN:
            return MatchResult("unmatched", cause=f"There is no rule for this line: {line.label or 'it has no type'}.")
        if line.type == LineType.CARRY and line.cost:  # which nothing would ever take out of clearing
            return MatchResult(
                "unmatched", cause="There is no rule for a fee on money that is carried between batches."
            )
        return MatchResult("matched")
    kinds, sign = ITEM_LINE_TYPES[line.type]
    item = _find_by_reference(line, line.provider_ref, kinds, candidates) or _find_by_amount(
        line, kinds[0], sign * line.gross, candidates
    )
    if item is None:
        return _match_without_item(line, sign * line.gross, candidates)
    if (ours := candidates.by_id.get(line.reference)) and ours.charge != item.charge:
        return MatchResult("disputed", item, f"The provider's reference is that of {item.id}, but ours is {ours.id}.")
    subject = item
    if line.type == "payment":
        subject = item = candidates.by_id.get(item.charge, item)
        if item.state in ("held", "done") and item.id in candidates.by_charge:
            awaited = "pending" if item.state == "held" else "resubmitting"
            item = next((each for each in candidates.parts_of(item.id, "capture") if each.state == awaited), item)
    if line.currency != item.currency or line.gross != sign * item.amount:
        theirs, expected = format_money(line.gross, line.currency), format_money(sign * item.amount, item.currency)
        expected_gross = sign * item.amount if line.currency == item.currency and sign * line.gross > 0 else 0
        return MatchResult(
            "disputed",
            subject,
            f"The line is for {theirs}, but {subject.id} is for {expected}.",
            expected_gross=expected_gross,
        )
    if (other := candidates.matched_lines.get((subject.id, line.type))) is not None:
        return MatchResult(
            "disputed", subject, f"{subject.id} has had its {line.type} line already: {line_name(other)}."
        )
    if item.state in _OPEN_STATES and line.type != "refund_reversal":
        evidence = SettledEvidence(
            line.provider, item.id, line.name, item.amount, item.currency, reportable_ref(line.provider_ref)
        )
        return MatchResult("disputed", subject, f"{item.id} is pending, and a file cannot close it.", evidence)
    return _match_by_state(line, subject, candidates)


def _match_by_state(line: SettlementLine, item: SettlementItem, candidates: MatchCandidates) -> MatchResult:
    match line.type, item.state:
        case ("payment" | "refund", "done") | ("chargeback", "contested" | "done"):
            return MatchResult("matched", item)
        case ("refund_reversal", "undone" | "failed") | ("chargeback_reversal", "undone"):
            return MatchResult("matched", item)
        case "refund" | "chargeback", "undone" | "failed" if _has_its_reversal(line, item, candidates):
            return MatchResult("matched", item)
        case "refund" | "chargeback", "undone":
            return missing_reversal(item)
        case "chargeback_reversal", "contested":
            ref = reportable_ref(item.provider_ref) or line.name
            evidence = ChargebackEvidence(
                line.provider, item.charge, line.name, item.amount, item.currency, ref, reversed=True
            )
            return MatchResult("disputed", item, f"The money has come back, but {item.id} is still open.", evidence)
        case "chargeback_reversal", _:
            return MatchResult("disputed", item, f"The money has come back, but {item.id} was lost.")
        case "refund_reversal", _:
            return MatchResult("disputed", item, f"The money has come back, but {item.id} has not failed.")
        case _, "held":
            return MatchResult("disputed", item, f"The provider has settled {item.id}, which was never captured.")
    return MatchResult("disputed", item, f"The provider has settled {item.id}, which had ended as failed.")


def missing_reversal(item: SettlementItem) -> MatchResult:
    ended = "has failed" if item.kind == "refund" else "was won"
    cause = f"The provider has taken money for {item.id}, which {ended}, and no line has brought it back."
    return MatchResult("disputed", item, cause)


def _has_its_reversal(line: SettlementLine, item: SettlementItem, candidates: MatchCandidates) -> bool:
    return (item.id, _REVERSAL_TYPES.get(line.type)) in candidates.matched_lines


def _rank_dispute(
    line: SettlementLine, dispute: SettlementItem, candidates: MatchCandidates
) -> tuple[bool, bool, bool, int]:
    """Ranks a dispute's stages, which lines do not tell apart. A reversal prefers a stage that was won."""
    is_won = dispute.state == "undone"
    explains = (not is_won or _has_its_reversal(line, dispute, candidates)) if line.type == "chargeback" else is_won
    return (
        (dispute.id, line.type) not in candidates.matched_lines,
        dispute.amount == abs(line.gross),
        explains,
        -dispute.ordinal,
    )


def _find_by_reference(
    line: SettlementLine, ref: str, kinds: tuple[ItemKind, ...], candidates: MatchCandidates
) -> SettlementItem | None:
    """By the provider's reference, or by ours if we never learned the provider's, as after a time-out."""
    found = [each for each in candidates.by_ref.get(ref, ()) if each.provider == line.provider and each.kind in kinds]
    if len(found) == 1:
        return found[0]
    if found and found[0].kind == "dispute":
        return max(found, key=lambda each: _rank_dispute(line, each, candidates))
    if found:
        return max(found, key=lambda each: (each.id == line.reference, each.state != "failed"))
    ours = candidates.by_id.get(line.reference)
    if ours is None or ours.provider != line.provider or ours.kind not in kinds:
        return None
    captures = candidates.parts_of(ours.charge, "capture") if ours.kind == "charge" else ()
    has_another = ref and ours.state == "done" and all(each.provider_ref for each in (ours, *captures))
    return None if has_another else ours


def _find_charge(line: SettlementLine, candidates: MatchCandidates) -> SettlementItem | None:
    named = (
        None
        if line.type == "payment"
        else _find_by_reference(line, line.payment_ref, ("charge", "capture"), candidates)
    )
    return named and candidates.by_id.get(named.charge)


def _find_by_amount(
    line: SettlementLine, kind: ItemKind, amount: int, candidates: MatchCandidates
) -> SettlementItem | None:
    """A refund or dispute of the payment that the line names, of the same amount, that no line has settled."""
    charge = _find_charge(line, candidates)
    alike = [
        each
        for each in (candidates.parts_of(charge.id, kind) if charge else ())
        if each.amount == amount
        and (each.id, line.type) not in candidates.matched_lines
        and (kind == "dispute" or not (each.provider_ref and line.provider_ref))
    ]
    if kind == "dispute":
        return max(alike, key=lambda each: _rank_dispute(line, each, candidates), default=None)
    return min(alike, key=lambda each: (each.state == "failed", each.id), default=None)


def _match_without_item(line: SettlementLine, amount: int, candidates: MatchCandidates) -> MatchResult:
    """Unmatched, unless it is a chargeback on a payment of ours: that is evidence of a dispute."""
    if line.type.startswith("chargeback") and (charge := _find_charge(line, candidates)):
        cause = f"{charge.id} has no such dispute, and this line cannot open one."
        # The line could be such a dispute under another reference and amount, and the merchant must not pay twice.
        awaits_its_line = any(
            (d.id, "chargeback") not in candidates.matched_lines for d in candidates.parts_of(charge.id, "dispute")
        )
        if line.currency != charge.currency or amount < 1 or awaits_its_line:
            return MatchResult("disputed", charge, cause)
        ref, is_reversal = reportable_ref(line.provider_ref) or line.name, line.type == "chargeback_reversal"
        evidence = ChargebackEvidence(line.provider, charge.id, line.name, amount, line.currency, ref, is_reversal)
        return MatchResult("disputed", charge, cause, evidence)
    ours = candidates.by_id.get(line.reference)
    for each in (*candidates.by_ref.get(line.provider_ref, ()), ours):
        if each and each.provider != line.provider:
            return MatchResult("unmatched", cause=f"It names {each.id}, which went through {each.provider}.")
    if ours and ours.kind in ITEM_LINE_TYPES[line.type][0]:
        return MatchResult("unmatched", cause=f"It names {ours.id}, which the provider called {ours.provider_ref}.")
    return MatchResult("unmatched", cause=f"No {line.type.partition('_')[0]} of ours has this line's references.")


def reportable_ref(ref: str) -> str | None:
    """The reference, if the api would accept it in evidence."""
    return ref if 0 < len(ref) <= MAX_TEXT_CHARS and ref.isascii() and ref.isprintable() else None
