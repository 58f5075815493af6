"""The rule that classes one line of a provider's file, given what the gateway knows of the things that it names."""

from collections.abc import Iterable, Mapping
from typing import Literal
from uuid import UUID

from msgspec import Struct

from adapters.settlement import LineType
from gateway.core.money import format_money
from gateway.events.settlement_evidence import MAX_TEXT_CHARS, ChargebackEvidence, SettledEvidence, Transition

Kind = Literal["charge", "capture", "refund", "dispute"]
# `held` is authorized and not captured. A dispute is `contested`, then `done` if lost and `undone` if won.
# `resubmitting` is booked, but rejected by the card scheme: it may yet be `done`.
ItemState = Literal["pending", "resubmitting", "held", "contested", "done", "undone", "failed"]
LineState = Literal["waiting", "matched", "unmatched", "disputed", "removed"]

# For each type of line that is about an item: the kinds that it may name, and the direction of its money.
NAMES: Mapping[str, tuple[tuple[Kind, ...], int]] = {
    LineType.PAYMENT: (("charge", "capture"), 1),
    LineType.REFUND: (("refund",), -1),
    LineType.REFUND_REVERSAL: (("refund",), 1),
    LineType.CHARGEBACK: (("dispute",), -1),
    LineType.CHARGEBACK_REVERSAL: (("dispute",), 1),
}

_UNDONE_BY: Mapping[str, str] = {
    LineType.REFUND: LineType.REFUND_REVERSAL,
    LineType.CHARGEBACK: LineType.CHARGEBACK_REVERSAL,
}
_OPEN = ("pending", "resubmitting")


class Item(Struct, frozen=True, gc=False):
    """An operation or a dispute."""

    id: str
    kind: Kind
    state: ItemState
    charge: str  # the attempt that it is, or belongs to
    merchant: str
    provider: str
    provider_ref: str
    currency: str
    amount: int  # of a charge: what was captured, once it has been
    fee: int  # that a charge earned, or a refund gave back
    ordinal: int = 0  # of a dispute, among its payment's disputes of the same amount


class FiledLine(Struct, gc=False):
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


LINE_COLUMNS = ", ".join(FiledLine.__struct_fields__)


class Finding(Struct, frozen=True, gc=False):
    state: LineState
    item: Item | None = None
    cause: str = ""
    ask: Transition | None = None  # the lifecycle may make it a match; the state stands only if it will not
    due: int = 0  # the gross that its item calls for, where the line has another in that currency and direction


class Known:
    """The items that some lines name, their payments' other parts, and the lines that have settled any of them."""

    def __init__(self, items: Iterable[Item], settled: dict[tuple[str, str], int]) -> None:
        self.settled = settled  # the line, by item and type of line
        self.by_id = {item.id: item for item in items}
        self.by_ref: dict[str, list[Item]] = {}
        self.parts: dict[str, list[Item]] = {}
        for item in self.by_id.values():
            if item.provider_ref:
                self.by_ref.setdefault(item.provider_ref, []).append(item)
            if item.kind != "charge":
                self.parts.setdefault(item.charge, []).append(item)

    def parts_of(self, charge: str, kind: Kind) -> list[Item]:
        return [each for each in self.parts.get(charge, ()) if each.kind == kind]


def line_name(line_id: int) -> str:
    """In the ledger and among the breaks. Padded, so that new names fall at the end of each index."""
    return f"line_{line_id:012}"


def judge(line: FiledLine, known: Known) -> Finding:
    if line.type not in NAMES:
        if line.type == LineType.UNKNOWN:
            return Finding("unmatched", cause=f"There is no rule for this line: {line.label or 'it has no type'}.")
        if line.type == LineType.CARRY and line.cost:  # which nothing would ever take out of clearing
            return Finding("unmatched", cause="There is no rule for a fee on money that is carried between batches.")
        return Finding("matched")
    kinds, sign = NAMES[line.type]
    item = _named(line, line.provider_ref, kinds, known) or _by_likeness(line, kinds[0], sign * line.gross, known)
    if item is None:
        return _unknown(line, sign * line.gross, known)
    if (ours := known.by_id.get(line.reference)) and ours.charge != item.charge:
        return Finding("disputed", item, f"The provider's reference is that of {item.id}, but ours is {ours.id}.")
    subject = item
    if line.type == "payment":
        subject = item = known.by_id.get(item.charge, item)
        if item.state in ("held", "done") and item.id in known.parts:
            awaited = "pending" if item.state == "held" else "resubmitting"
            item = next((each for each in known.parts_of(item.id, "capture") if each.state == awaited), item)
    if line.currency != item.currency or line.gross != sign * item.amount:
        theirs, expected = format_money(line.gross, line.currency), format_money(sign * item.amount, item.currency)
        due = sign * item.amount if line.currency == item.currency and sign * line.gross > 0 else 0
        return Finding("disputed", subject, f"The line is for {theirs}, but {subject.id} is for {expected}.", due=due)
    if (other := known.settled.get((subject.id, line.type))) is not None:
        return Finding("disputed", subject, f"{subject.id} has had its {line.type} line already: {line_name(other)}.")
    if item.state in _OPEN and line.type != "refund_reversal":
        word = SettledEvidence(
            line.provider, item.id, line.name, item.amount, item.currency, sayable(line.provider_ref)
        )
        return Finding("disputed", subject, f"{item.id} is pending, and a file cannot close it.", word)
    return _by_state(line, subject, known)


def _by_state(line: FiledLine, item: Item, known: Known) -> Finding:
    match line.type, item.state:
        case ("payment" | "refund", "done") | ("chargeback", "contested" | "done"):
            return Finding("matched", item)
        case ("refund_reversal", "undone" | "failed") | ("chargeback_reversal", "undone"):
            return Finding("matched", item)
        case "refund" | "chargeback", "undone" | "failed" if _has_its_reversal(line, item, known):
            return Finding("matched", item)
        case "refund" | "chargeback", "undone":
            return unreturned(item)
        case "chargeback_reversal", "contested":
            ref = sayable(item.provider_ref) or line.name
            word = ChargebackEvidence(
                line.provider, item.charge, line.name, item.amount, item.currency, ref, reversed=True
            )
            return Finding("disputed", item, f"The money has come back, but {item.id} is still open.", word)
        case "chargeback_reversal", _:
            return Finding("disputed", item, f"The money has come back, but {item.id} was lost.")
        case "refund_reversal", _:
            return Finding("disputed", item, f"The money has come back, but {item.id} has not failed.")
        case _, "held":
            return Finding("disputed", item, f"The provider has settled {item.id}, which was never captured.")
    return Finding("disputed", item, f"The provider has settled {item.id}, which had ended as failed.")


def unreturned(item: Item) -> Finding:
    ended = "has failed" if item.kind == "refund" else "was won"
    cause = f"The provider has taken money for {item.id}, which {ended}, and no line has brought it back."
    return Finding("disputed", item, cause)


def _has_its_reversal(line: FiledLine, item: Item, known: Known) -> bool:
    return (item.id, _UNDONE_BY.get(line.type)) in known.settled


def _fit(line: FiledLine, dispute: Item, known: Known) -> tuple[bool, bool, bool, int]:
    """Ranks the stages of a dispute, which lines do not tell apart. A reversal goes to one that was won if it can."""
    is_won = dispute.state == "undone"
    explains = (not is_won or _has_its_reversal(line, dispute, known)) if line.type == "chargeback" else is_won
    return (dispute.id, line.type) not in known.settled, dispute.amount == abs(line.gross), explains, -dispute.ordinal


def _named(line: FiledLine, ref: str, kinds: tuple[Kind, ...], known: Known) -> Item | None:
    """By the provider's reference. Our own stands in where we never learned that one, as after a time-out."""
    found = [each for each in known.by_ref.get(ref, ()) if each.provider == line.provider and each.kind in kinds]
    if len(found) == 1:
        return found[0]
    if found and found[0].kind == "dispute":
        return max(found, key=lambda each: _fit(line, each, known))
    if found:
        return max(found, key=lambda each: (each.id == line.reference, each.state != "failed"))
    ours = known.by_id.get(line.reference)
    if ours is None or ours.provider != line.provider or ours.kind not in kinds:
        return None
    captures = known.parts_of(ours.charge, "capture") if ours.kind == "charge" else ()
    has_another = ref and ours.state == "done" and all(each.provider_ref for each in (ours, *captures))
    return None if has_another else ours


def _charge_of(line: FiledLine, known: Known) -> Item | None:
    named = None if line.type == "payment" else _named(line, line.payment_ref, ("charge", "capture"), known)
    return named and known.by_id.get(named.charge)


def _by_likeness(line: FiledLine, kind: Kind, amount: int, known: Known) -> Item | None:
    """A part of the payment that the line names, of the same amount, that no other line has settled."""
    charge = _charge_of(line, known)
    alike = [
        each
        for each in (known.parts_of(charge.id, kind) if charge else ())
        if each.amount == amount
        and (each.id, line.type) not in known.settled
        and (kind == "dispute" or not (each.provider_ref and line.provider_ref))
    ]
    if kind == "dispute":
        return max(alike, key=lambda each: _fit(line, each, known), default=None)
    return min(alike, key=lambda each: (each.state == "failed", each.id), default=None)


def _unknown(line: FiledLine, amount: int, known: Known) -> Finding:
    if line.type.startswith("chargeback") and (charge := _charge_of(line, known)):
        cause = f"{charge.id} has no such dispute, and this line cannot open one."
        # It could be that dispute under another name and amount, and the merchant must not pay for it twice.
        awaits_its_line = any((d.id, "chargeback") not in known.settled for d in known.parts_of(charge.id, "dispute"))
        if line.currency != charge.currency or amount < 1 or awaits_its_line:
            return Finding("disputed", charge, cause)
        ref, is_reversal = sayable(line.provider_ref) or line.name, line.type == "chargeback_reversal"
        word = ChargebackEvidence(line.provider, charge.id, line.name, amount, line.currency, ref, is_reversal)
        return Finding("disputed", charge, cause, word)
    ours = known.by_id.get(line.reference)
    for each in (*known.by_ref.get(line.provider_ref, ()), ours):
        if each and each.provider != line.provider:
            return Finding("unmatched", cause=f"It names {each.id}, which went through {each.provider}.")
    if ours and ours.kind in NAMES[line.type][0]:
        return Finding("unmatched", cause=f"It names {ours.id}, which the provider called {ours.provider_ref}.")
    return Finding("unmatched", cause=f"No {line.type.partition('_')[0]} of ours has this line's references.")


def sayable(ref: str) -> str | None:
    return ref if 0 < len(ref) <= MAX_TEXT_CHARS and ref.isascii() and ref.isprintable() else None
