"""The records of the books' own log. Like a shard's records, each carries everything that its posting needs."""

from typing import Literal

import msgspec

from gateway.events.approvals import Approval
from gateway.events.compression import unpack
from gateway.events.objects import StoredStruct
from gateway.events.records import BaseRecord, Record, Source

MAX_COVERS = 50_000  # charges in one release, which keeps its record near 1.5 MB

PayoutStatus = Literal["pending", "paid", "failed", "canceled"]
PayoutChange = Literal["created", "updated", "paid", "failed", "returned", "canceled"]


class RecordSubject(StoredStruct, frozen=True):
    """The object that a record is about, such as a settlement line or a proposal."""

    id: str  # without a colon
    seq: int = 1
    merchant: str = ""


class MovementRecord(BaseRecord, frozen=True, kw_only=True, tag="movement"):
    """Money moved by a settlement file, the bank or a release. A reversal has the next `seq` and negated amounts."""

    subject: RecordSubject
    kind: str
    currency: str
    amount: int
    fee: int = 0
    cost: int = 0  # the provider's
    provider: str = ""
    about: str = ""  # the charge, refund, dispute, batch or break
    covers: tuple[str, ...] = ()  # the charges that a release makes available
    source: Source = Source.RECONCILIATION


class Payout(StoredStruct, frozen=True):
    id: str
    merchant: str
    seq: int
    amount: int
    currency: str
    status: PayoutStatus = "pending"
    key: str = ""  # its end-to-end id at the bank
    period: str = ""  # the day on which its schedule's period began
    destination: str = ""  # the settlement account's id
    arrival_s: int = 0
    failure_code: str = ""  # ISO 20022's
    failure_reason: str = ""  # the bank's own words


class PayoutRecord(BaseRecord, frozen=True, kw_only=True, tag="payout"):
    change: PayoutChange
    subject: Payout
    before: Payout | None = None  # for an update
    source: Source = Source.RECONCILIATION


class CorrectionRecord(BaseRecord, frozen=True, kw_only=True, tag="correction"):
    """Its subject is the proposal, and its entries are in the approval's content, where the signature covers them."""

    subject: RecordSubject
    approval: Approval
    source: Source = Source.REQUEST


AnyRecord = Record | MovementRecord | PayoutRecord | CorrectionRecord
_decoder: msgspec.json.Decoder[AnyRecord] = msgspec.json.Decoder(AnyRecord)


def decode_any_record(stored: bytes) -> AnyRecord:
    return _decoder.decode(unpack(stored))
