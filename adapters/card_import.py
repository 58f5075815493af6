"""What `cards import` asks of the api's internal listener, in the way of `link.py`. No message holds a card number.

They are apart from the link's messages because the running CDE never sends them.
"""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from adapters.link import CardFacts

BEGIN_PATH = "/internal/card_imports"
RESERVE_PATH = "/internal/card_imports/ids"
COMMIT_PATH = "/internal/card_imports/batches"
MAP_PATH = "/internal/card_imports/map"

MAX_BATCH_ROWS = 500  # the api serves no payment while it builds a batch's records, which takes about 20 ms for these

# Stripe's ids have at most 255 characters. None of these can start a spreadsheet's formula, or needs quoting anywhere.
OLD_METHOD_PREFIXES = ("card_", "pm_", "src_")
_REST = "[A-Za-z0-9_-]{1,250}"
_CUSTOMER = f"cus_{_REST}"
_METHOD = f"(?!pm_card_)(?:{'|'.join(OLD_METHOD_PREFIXES)}){_REST}"  # which is not a test card's id
is_old_customer_id = re.compile(_CUSTOMER).fullmatch
is_old_method_id = re.compile(_METHOD).fullmatch
may_be_old_id = re.compile(f"{_CUSTOMER}|{_METHOD}").fullmatch


class ImportRequest(Struct, frozen=True):
    merchant: str
    operator: str | None  # the credential of whoever runs the command. Only a sandbox does without

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class BeginImport(ImportRequest, frozen=True):
    """Goes in the audit trail. Answered with `ImportBegun`."""

    file: str
    sha256: str


class ImportBegun(Struct, frozen=True):
    now_ms: int  # business time


class ReserveIds(ImportRequest, frozen=True):
    """Answered with `IdMap`, which has a new id for each of these that has never been imported. Nothing is stored."""

    old_ids: Annotated[list[str], Meta(max_length=2 * MAX_BATCH_ROWS)]


class IdMap(Struct, frozen=True):
    ids: dict[str, str]  # by old id


class NewCustomer(Struct, frozen=True, array_like=True, gc=False):
    old_id: str
    id: str
    fields: dict[str, Any]  # parameters of POST /v1/customers


class NewCard(Struct, frozen=True, array_like=True, gc=False):
    old_id: str
    id: str
    old_customer: str  # in this batch, or imported before it
    card: CardFacts
    fields: dict[str, Any]  # parameters of POST /v1/payment_methods/{id}
    network_ref: str | None
    is_default: bool


class CommitBatch(ImportRequest, frozen=True):
    """Answered with `BatchCommitted`, or with 409 if nothing was stored and the ids must be reserved again."""

    customers: Annotated[list[NewCustomer], Meta(max_length=MAX_BATCH_ROWS)]
    cards: Annotated[list[NewCard], Meta(max_length=MAX_BATCH_ROWS)]


class BatchCommitted(Struct, frozen=True):
    """Both are by old id."""

    refused: dict[str, str]  # why it was not stored
    left_out: dict[str, list[str]]  # the fields that it was stored without


class ReadMap(ImportRequest, frozen=True):
    """Answered with an `IdMap` of the merchant's next imported ids, in order. It is empty after the last."""

    after: str
