"""A kind of proposal whose effect is in the books."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from msgspec import Struct

from gateway.events.approvals import Approval
from gateway.operators.operator import OperatorRole
from gateway.storage.connection import Connection

Content = TypeVar("Content", bound=Struct)


class BooksAction(Struct, Generic[Content], frozen=True):
    """Both functions get a transaction on the books, in which no other action is under way.

    `check` changes nothing, and raises Refusal if the content cannot be carried out now. It runs at the proposal,
    again before the approval, which it leaves pending, and last just before `carry_out`. A Refusal from either at
    that point undoes their work and makes the approval void for good.

    `carry_out` gets the verified approval and the time, and says what it did. It commits once for an approval.
    """

    name: str
    content_type: type[Content]
    describe: Callable[[Content], str]  # all that the approver is agreeing to, from the content alone
    check: Callable[[Connection, Content], Awaitable[None]]
    execute: Callable[[Connection, Content, Approval, int], Awaitable[str]]
    role: OperatorRole = OperatorRole.FINANCE
    outlives_restore: bool = True  # it is carried out again if the books lose it
