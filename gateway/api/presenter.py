"""Renders a handler's result as the answer: the object with its `expand` fields, or a decline's 402."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from adapters.vocabulary import Step
from gateway.api.balance_handlers import BalanceHandlers
from gateway.api.expansions import EMBEDDED_LISTS, EMPTY_LISTS, EXPANDABLE, SOURCES, Expansion
from gateway.api.payout_handlers import PayoutHandlers
from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.events.books_records import Payout
from gateway.events.catalog import LineItem, Price, Product
from gateway.events.objects import Customer, Intent, PaymentMethod, State, Status
from gateway.events.records import Payment
from gateway.events.statement_line import StatementLine
from gateway.payments import queries
from gateway.payments.checkout_sessions import list_line_items
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import Caller
from gateway.payments.lifecycle import IntentRefusal
from gateway.payments.queries import ApiObject
from gateway.payments.rules.sessions import session_of
from gateway.wire import shapes
from gateway.wire.accounts import BankAccount
from gateway.wire.balance_shapes import render_balance_transaction
from gateway.wire.catalog_shapes import render_line_item, render_price, render_product
from gateway.wire.checkout_params import MAX_LINE_ITEMS
from gateway.wire.checkout_shapes import render_session
from gateway.wire.declines import code_and_message, describe_failure
from gateway.wire.params import Paging
from gateway.wire.payouts import render_payout
from gateway.wire.render import Renderer

REFUNDS_SHOWN = 10


class Presenter:
    def __init__(
        self,
        renderer: Renderer,
        secrets: ClientSecrets,
        clock: Clock,
        balances: BalanceHandlers,
        payouts: PayoutHandlers,
    ) -> None:
        self._render = renderer
        self._secrets = secrets
        self._clock = clock
        self._balances = balances
        self._payouts = payouts

    def intent(self, intent: Intent, for_browser: bool = False) -> Any:
        if for_browser:
            return self._render.intent_for_browser(intent)
        return self._render.intent(intent, self._secrets.secret_for(intent.id))

    def shape(self, kind: str, subject: ApiObject, part_id: str = "") -> Any:
        if isinstance(subject, StatementLine):
            return render_balance_transaction(subject)
        if isinstance(subject, Payout):
            return render_payout(subject, self._render.livemode)
        if isinstance(subject, Customer):
            return self._render.customer(subject)
        if isinstance(subject, PaymentMethod):
            return self._render.payment_method(subject)
        if isinstance(subject, Product):
            return render_product(subject, self._render.livemode)
        if isinstance(subject, Price):
            return render_price(subject, self._render.livemode)
        if isinstance(subject, LineItem):
            return render_line_item(subject, self._render.livemode)
        assert isinstance(subject, Payment)
        if kind == "checkout_session":
            url = self._secrets.checkout_url(session_of(subject).id)
            return render_session(subject.intent, url, self._render.livemode)
        if kind == "charge":
            charge = self._render.charge(subject.intent, subject.operation(part_id))
            if charge.disputed and charge.dispute is None:  # stored by the first release
                charge.dispute = max(each.id for each in subject.disputes)
            return charge
        if kind == "setup_attempt":
            return self._render.setup_attempt(subject.intent, subject.operation(part_id))
        if kind == "refund":
            refund = subject.operation(part_id)
            return self._render.refund(subject.intent, subject.operation(refund.attempt), refund)
        if kind == "dispute":
            dispute = subject.dispute(part_id)
            attempt = subject.operation(dispute.attempt)
            return self._render.dispute(subject.intent, attempt, dispute, self._clock.now_ms())
        return self.intent(subject.intent)

    async def expanded(
        self, caller: Caller, kind: str, subject: ApiObject, part_id: str, plan: Expansion, changing: bool = False
    ) -> Any:
        shape = self.shape(kind, subject, part_id)
        if not plan:
            return shape
        shown = msgspec.to_builtins(shape)
        for field, inner in plan.items():
            target, target_id = EXPANDABLE[kind].get(field), shown.get(field)
            if target is None:
                if field in EXPANDABLE[kind] and "deleted" not in shown:
                    empty = shapes.EmptyList(f"/v1/{kind}s/{shown['id']}/{field}") if field in EMPTY_LISTS else None
                    shown.setdefault(field, empty)
            elif field in EMBEDDED_LISTS and isinstance(subject, Payment):
                shown[field] = await self._embedded_list(caller, target, subject, part_id, inner, changing)
            elif target == "line_item":
                page = await list_line_items(caller, shown["id"], Paging(limit=MAX_LINE_ITEMS))
                url = f"/v1/checkout/sessions/{shown['id']}/line_items"
                shown[field] = await self.listed(caller, target, page, url, inner)
            elif isinstance(subject, LineItem):
                shown[field] = await self.expanded(caller, target, subject.price, "", inner)
            elif target == "bank_account":
                shown[field] = BankAccount(id=shown[field], account=caller.merchant.id, currency=shown["currency"])
            elif field == "invoice_settings" and inner and (settings := shown.get(field)):
                if method_id := settings["default_payment_method"]:
                    method = await queries.find(caller, "payment_method", method_id)
                    deeper = inner["default_payment_method"]
                    settings["default_payment_method"] = await self.expanded(
                        caller, "payment_method", method, "", deeper
                    )
            elif isinstance(target_id, str):
                owner: ApiObject = subject
                if target == "source":
                    target = next((each for each in SOURCES if target_id.startswith(shapes.PREFIXES[each])), None)
                    if target is None:
                        continue
                    if target == "payout":
                        owner = await self._payouts.payout(caller, target_id)
                    else:
                        owner = await queries.find(caller, target, target_id)
                elif isinstance(subject, Payout):
                    owner = await self._balances.line(caller, target_id)
                elif target == "balance_transaction" and isinstance(subject, Payment):
                    owner = await self._balances.line_of(caller, subject, part_id, target_id, changing)
                elif target in ("customer", "payment_method", "product", "price"):
                    owner = await queries.find(caller, target, target_id)
                shown[field] = await self.expanded(caller, target, owner, target_id, inner, changing)
        return shown

    async def _embedded_list(
        self, caller: Caller, kind: str, payment: Payment, charge_id: str, plan: Expansion, changing: bool
    ) -> shapes.List:
        """A charge's newest refunds or, as at Stripe, an intent's latest charge alone."""
        if kind == "charge":
            ids = [each.id for each in payment.operations if each.kind is Step.AUTHORIZE]
            limit, url = 1, f"/v1/charges?payment_intent={payment.intent.id}"
        else:
            ids = [each.id for each in payment.operations if each.kind is Step.REFUND and each.attempt == charge_id]
            limit, url = REFUNDS_SHOWN, f"/v1/refunds?charge={charge_id}"
        page = queries.ObjectPage([(each, payment) for each in sorted(ids, reverse=True)[:limit]], len(ids) > limit)
        shown = await self.listed(caller, kind, page, url, plan, changing)
        shown.total_count = len(ids)
        return shown

    async def listed(
        self, caller: Caller, kind: str, page: queries.ObjectPage, url: str, plan: Expansion, changing: bool = False
    ) -> shapes.List:
        if plan:
            showing = (self.expanded(caller, kind, subject, each, plan, changing) for each, subject in page.items)
            return shapes.List(await asyncio.gather(*showing), page.has_more, url)
        return shapes.List([self.shape(kind, subject, each) for each, subject in page.items], page.has_more, url)

    def decline(self, payment: Payment, request: str, for_browser: bool) -> Refusal | None:
        """The error to answer with, if the provider turned down what this request asked of it.

        An outcome that was first answered as unknown is no error, however it has ended.
        """
        intent = payment.intent
        asked = []
        for each in payment.operations:
            if each.request == request and not each.replaces:
                if each.state is not State.FAILED or each.doubted:
                    return None
                asked.append(each)
        if not asked:
            return None
        operation = max(asked, key=lambda each: each.id)
        if operation.kind is Step.VOID and intent.status is Status.SUCCEEDED:
            return self.with_intent(IntentRefusal(intent, "The buyer paid before it could be canceled."), for_browser)
        error: Mapping[str, Any] | None
        # The retry of a request that died unanswered sees the present payment, which may have had later attempts.
        if intent.failure is not None and intent.failure.attempt == operation.id:
            error = describe_failure(intent.failure, intent.kind) if for_browser else self._render.last_error(intent)
        else:
            code, _ = code_and_message(operation.reason)
            message = f"The {operation.kind} did not go through ({operation.reason}). Nothing has changed."
            charge = operation.attempt or operation.id
            error = {"code": code, "decline_code": operation.reason, "message": message, "charge": charge}
        refusal = Refusal(None, "Declined.", status=402, type="card_error")
        refusal.details = dict(error or {})
        # A key that may refund or answer a dispute need not be one that may read the intent.
        if operation.dispute is None and operation.kind is not Step.REFUND:
            refusal.details[intent.kind] = self.intent(intent, for_browser)
        return refusal

    def with_intent(self, refusal: IntentRefusal, for_browser: bool) -> Refusal:
        refusal.details[refusal.intent.kind] = self.intent(refusal.intent, for_browser)
        return refusal
