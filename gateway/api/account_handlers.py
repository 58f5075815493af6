"""The routes for a merchant's own account, and the lists that shops ask for and that are always empty here."""

from gateway.api.webhook_handlers import RenderedAnswer
from gateway.core.errors import no_such
from gateway.payments import queries
from gateway.payments.engine import Caller
from gateway.wire.accounts import render_account
from gateway.wire.shapes import EmptyList


async def own_account(caller: Caller, account_id: str, _params: object) -> RenderedAnswer:
    if account_id not in ("", caller.merchant.id):
        raise no_such("account", account_id)
    return RenderedAnswer(render_account(caller.merchant))


async def connected_accounts(_caller: Caller, _id: str, _params: object) -> RenderedAnswer:
    return RenderedAnswer(EmptyList("/v1/accounts"))


async def empty_list_of_customer(name: str, caller: Caller, customer_id: str, _params: object) -> RenderedAnswer:
    await queries.find(caller, "customer", customer_id)
    return RenderedAnswer(EmptyList(f"/v1/customers/{customer_id}/{name}"))
