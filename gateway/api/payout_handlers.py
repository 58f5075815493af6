"""The routes for payouts. They only read, through the same pool on the books as the balance routes."""

from collections.abc import Callable

from gateway.books.payouts import merchant_queries
from gateway.core.errors import Refusal, no_such
from gateway.core.ids import shard_of
from gateway.events.books_records import Payout
from gateway.payments.engine import Caller
from gateway.payments.queries import ObjectPage
from gateway.storage.database import Database
from gateway.wire.pagination import time_range_of, window_for
from gateway.wire.params import Paging
from gateway.wire.payouts import PayoutList
from gateway.wire.shapes import PREFIXES


class PayoutHandlers:
    def __init__(self, books_for: Callable[[Caller], Database]) -> None:
        self._books_for = books_for

    async def payout(self, caller: Caller, payout_id: str, _params: object = None) -> Payout:
        is_id = shard_of(payout_id) is not None
        if is_id and (
            found := await merchant_queries.find_payout(self._books_for(caller), caller.merchant.id, payout_id)
        ):
            return found
        raise no_such("payout", payout_id)

    async def payouts(self, caller: Caller, _id: str, params: PayoutList) -> ObjectPage:
        window, arriving = window_for(PREFIXES["payout"], params), time_range_of(Paging(created=params.arrival_date))
        if params.destination and shard_of(params.destination) is None:
            raise no_such("bank account", params.destination, "destination")
        wanted = merchant_queries.PayoutFilter(
            caller.merchant.id, window.above, window.below, *arriving, params.status, params.destination
        )
        nearest = await merchant_queries.list_payouts(
            self._books_for(caller), wanted, window.limit + 1, window.from_oldest
        )
        by_id = {each.id: each for each in nearest}
        ids, has_more = window.cut(list(by_id))
        return ObjectPage([(each, by_id[each]) for each in ids], has_more)

    async def create(self, _caller: Caller, _id: str, _params: object) -> None:
        message = (
            "Payouts cannot be created through the API. Each takes the whole available balance, on the merchant's "
            "schedule, once the books have been proved. Ask the operator to change the schedule."
        )
        raise Refusal("payouts_not_allowed", message)
