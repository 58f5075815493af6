"""The definition of one kind of proposal that changes the books."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from msgspec import Struct

from gateway.events.approvals import Approval
from gateway.operators.operator import OperatorRole
from gateway.storage.connection import Connection

Content = TypeVar("Content", bound=Struct)


class BooksAction(Struct, Generic[Content], frozen=True):
    """`check` and `execute` each get a transaction on the books, which holds the lock that all actions share.

    `check` changes nothing, and raises Refusal if the content cannot be executed now. It runs three times: at the
    proposal, before the approval (which stays pending if it refuses), and just before `execute`. At that last point a
    Refusal from either function rolls back their work, and makes the approval void for good.

    `execute` gets the verified approval and the time, and returns a description of what it did.
    """

    name: str
    content_type: type[Content]
    describe: Callable[[Content], str]  # all that the approver is agreeing to, from the content alone
    check: Callable[[Connection, Content], Awaitable[None]]
    execute: Callable[[Connection, Content, Approval, int], Awaitable[str]]
    role: OperatorRole = OperatorRole.FINANCE
    outlives_restore: bool = True  # it is executed again if a restore of the books loses it
