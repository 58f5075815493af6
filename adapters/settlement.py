"""The lines and batches of a settlement file, in a form that is the same for every provider.

    report = READERS[provider.adapter](file)  # a binary file that can seek
    for line in report: ...
    report.batches

UnreadableFile can come after any line, and from the file's totals after the last. So keep nothing until the end.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec import Struct

from gateway.core.money import format_money
from hotpath import mask_card_numbers

MAX_AMOUNT_MINOR = 10**13 - 1  # far above any line, and too short to be a card number
MAX_BATCHES = 10_000  # in one file: a payout every day for 27 years


class LineType(StrEnum):
    PAYMENT = "payment"
    REFUND = "refund"
    REFUND_REVERSAL = "refund_reversal"  # a refund failed, and its money came back
    CHARGEBACK = "chargeback"  # the debit for a dispute
    CHARGEBACK_REVERSAL = "chargeback_reversal"  # the credit for a dispute that was won
    FEE = "fee"  # belongs to no payment. Its gross is 0
    PAYOUT = "payout"  # the batch's deposit, negated
    CARRY = "carry"  # kept back for a later batch, or brought forward: it changes the deposit, and costs nothing
    UNKNOWN = "unknown"  # `label` says what the provider calls it


class Line(Struct, frozen=True, gc=False):
    """Amounts are ISO 4217 minor units, positive towards us, and `net` is `gross - cost`. A missing reference is "".

    Saving a file again can change `number`, the case of `label`, and the precision of `at_ms`, but nothing else.
    """

    number: int  # of the line in the file, from 1
    batch: str
    type: LineType
    provider_ref: str  # as its adapter stores it for the attempt, the refund or the dispute
    reference: str  # our operation's id: the refund's, a separate capture's, or else the attempt's
    currency: str
    gross: int
    cost: int
    net: int
    at_ms: int
    payment_ref: str = ""  # on a refund or a chargeback: the provider's reference for its attempt
    label: str = ""  # the provider's name for a type that is a fee, a carry or unknown


class Window(Struct, frozen=True):
    """All money that moved from `from_ms` until `through_ms` is in the batch. The next one's starts where it ends."""

    from_ms: int
    through_ms: int


class Deposit(Struct, frozen=True):
    """What the bank should show for a batch in one currency. It is negative where the provider collects a debt."""

    currency: str
    amount: int  # what the payout rows say or, in a format that has none, the sum of the lines
    reference: str  # the text by which the bank's statement names it
    unexplained: int = 0  # `amount` less the sum of the lines: the provider contradicts itself by this much


class Batch(Struct, frozen=True):
    id: str
    deposits: tuple[Deposit, ...]
    covers: Window | None = None  # None where the file does not say, so that absence from it proves nothing


class BatchNote(Struct, frozen=True):
    """What a reader learns of a batch, beside its lines."""

    batch: str
    deposit_reference: str = ""
    covers: Window | None = None


class UnreadableFile(Exception):
    """The message names the line, the cause and what to do, and holds no card number."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        cause = mask_card_numbers(cause.encode(errors="replace")).decode()
        super().__init__(cause if line is None else f"Line {line}: {cause}")
        self.line = line


class _BatchTotals(Struct):
    net: int = 0
    paid: int | None = None
    reference: str = ""


class Report:
    """One pass over a file, which may hold several batches. `batches` is filled in when its lines run out."""

    def __init__(self, entries: Iterable[Line | BatchNote], *, must_balance: bool = False) -> None:
        self.batches: list[Batch] = []
        self._entries = entries
        self._must_balance = must_balance

    def __iter__(self) -> Iterator[Line]:
        by_batch: dict[str, dict[str, _BatchTotals]] = {}
        notes: dict[str, BatchNote] = {}
        payout = LineType.PAYOUT  # looking a member up costs as much as making a line
        for entry in self._entries:
            if (by_currency := by_batch.get(entry.batch)) is None:
                if len(by_batch) == MAX_BATCHES:
                    raise UnreadableFile(f"The file has more than {MAX_BATCHES:,} batches. Export a shorter period.")
                by_currency = by_batch[entry.batch] = {}
            if isinstance(entry, BatchNote):
                notes[entry.batch] = entry
                continue
            if (totals := by_currency.get(entry.currency)) is None:
                totals = by_currency[entry.currency] = _BatchTotals()
            if entry.type is payout:
                totals.paid = (totals.paid or 0) - entry.net
                totals.reference = totals.reference or entry.provider_ref
            else:
                totals.net += entry.net
            yield entry
        self.batches = [self._batch(notes.get(name, BatchNote(name)), by_batch[name]) for name in by_batch]

    def _batch(self, note: BatchNote, by_currency: dict[str, _BatchTotals]) -> Batch:
        deposits = []
        for currency, totals in sorted(by_currency.items()):
            amount = (0 if self._must_balance else totals.net) if totals.paid is None else totals.paid
            if self._must_balance and amount != totals.net:
                raise UnreadableFile(
                    f"The lines of batch {note.batch} come to {format_money(totals.net, currency)}, but it pays out "
                    f"{format_money(amount, currency)}. The file was cut short or edited. Download it again."
                )
            reference = note.deposit_reference or totals.reference or note.batch
            deposits.append(Deposit(currency, amount, reference, amount - totals.net))
        return Batch(note.batch, tuple(deposits), note.covers)
