"""One page of Razorpay's settlement report, with only the fields that may leave the CDE."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from adapters.conventions import MALFORMED, UnixTime
from adapters.link import ReportPage
from adapters.razorpay.objects import PAGE_ITEMS
from adapters.settlement import MAX_AMOUNT_MINOR, UnreadableFile
from hotpath import mask_card_numbers

Paise = Annotated[int, Meta(ge=0, le=MAX_AMOUNT_MINOR)]


class ReportItem(Struct, frozen=True, gc=False):
    entity_id: str
    type: str
    debit: Paise
    credit: Paise
    amount: Paise
    currency: str
    created_at: UnixTime
    settlement_id: str | None
    settled: bool = True
    fee: Paise | None = None
    tax: Paise | None = None
    settlement_utr: str | None = None
    payment_id: str | None = None
    order_receipt: str | None = None
    dispute_id: str | None = None


class ReportItems(Struct, frozen=True):
    count: int
    items: list[ReportItem]


_decode_page = msgspec.json.Decoder(ReportItems).decode


def read_report_page(body: bytes) -> ReportPage:
    """Masking leaves the JSON whole, because no number in it is as long as a card's."""
    page = read_page(body, "The reply")
    return ReportPage(mask_card_numbers(msgspec.json.encode(page)), page.count, page.count < PAGE_ITEMS)


def read_page(body: bytes, name: str) -> ReportItems:
    try:
        page = _decode_page(body)
    except MALFORMED as error:
        raise UnreadableFile(
            f"{name} is not a whole page of Razorpay's settlement report, as JSON in UTF-8: {error}. Fetch it again."
        ) from None
    if page.count != len(page.items):
        raise UnreadableFile(f"{name} counts {page.count} items, but has {len(page.items)}. Fetch it again.")
    return page
