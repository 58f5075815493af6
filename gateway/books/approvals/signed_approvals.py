"""Reads approvals from the books, and trusts only those whose signatures verify.

Anyone with the books' password can insert a row, so a row alone proves nothing.
"""

import msgspec

from gateway.books.approvals.action import BooksAction, Content
from gateway.events.approvals import Approval
from gateway.operators.signatures import PublicKeys, approval_error
from gateway.storage.connection import Connection
from gateway.storage.database import Database


def signed_content(stored: bytes, action: BooksAction[Content], keys: PublicKeys) -> tuple[str, Content] | None:
    """The proposal's id and content, if `stored` is a correctly signed approval of this action."""
    return signed_content_of_kind(stored, action.name, action.content_type, keys)


def signed_content_of_kind(
    stored: bytes, kind: str, shape: type[Content], keys: PublicKeys
) -> tuple[str, Content] | None:
    try:
        approval = msgspec.json.decode(stored, type=Approval)
        if approval.kind != kind or approval_error(approval, keys, approval.approved_ms):
            return None
        return approval.proposal, msgspec.json.decode(approval.content, type=shape)
    except msgspec.DecodeError:
        return None


async def executed_contents(
    books: Database | Connection, action: BooksAction[Content], keys: PublicKeys
) -> list[Content]:
    """The content of each executed approval of the action, in no order. Skips forged ones, which `audit` reports."""
    return await executed_contents_of_kind(books, action.name, action.content_type, keys)


async def executed_contents_of_kind(
    books: Database | Connection, kind: str, shape: type[Content], keys: PublicKeys
) -> list[Content]:
    rows = await books.fetch("SELECT evidence FROM approvals WHERE done AND kind = $1", kind)
    return [signed[1] for (stored,) in rows if (signed := signed_content_of_kind(stored, kind, shape, keys))]
