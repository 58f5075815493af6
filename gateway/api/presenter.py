"""Renders a handler's result as the answer: the object with its `expand` fields, or a decline's 402."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from adapters.vocabulary import Step
from gateway.api.balance_handlers import BalanceHandlers
from gateway.api.payout_handlers import PayoutHandlers
from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.params import invalid
from gateway.events.books_records import Payout
from gateway.events.objects import Customer, Intent, PaymentMethod, State, Status
from gateway.events.records import Payment
from gateway.events.statement_line import StatementLine
from gateway.merchants.credentials import Credential
from gateway.payments import queries
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import Caller
from gateway.payments.lifecycle import IntentRefusal
from gateway.payments.queries import ApiObject
from gateway.wire import shapes
from gateway.wire.balance_shapes import render_balance_transaction
from gateway.wire.declines import code_and_message, describe_failure
from gateway.wire.payouts import render_payout
from gateway.wire.render import Renderer

Expansion = dict[str, "Expansion"]

MAX_EXPAND_DEPTH = 4  # Stripe's own limit
REFUNDS_SHOWN = 10

# What each field can be expanded to. None is a field that Stripe can expand and that is always null here.
EXPANDABLE: dict[str, dict[str, str | None]] = {
    "payment_intent": {"customer": "customer", "payment_method": "payment_method", "latest_charge": "charge"}
    | dict.fromkeys(("review", "application", "on_behalf_of")),
    "setup_intent": {"customer": "customer", "payment_method": "payment_method", "mandate": None},
    "charge": {"customer": "customer", "payment_intent": "payment_intent", "refunds": "refund"}
    | {"balance_transaction": "balance_transaction", "review": None},
    "refund": {"charge": "charge", "payment_intent": "payment_intent"}
    | dict.fromkeys(("balance_transaction", "failure_balance_transaction"), "balance_transaction"),
    "balance": {},
    "balance_transaction": {"source": "source"},
    "payout": dict.fromkeys(("balance_transaction", "failure_balance_transaction"), "balance_transaction"),
    "dispute": {"charge": "charge", "payment_intent": "payment_intent"},
    "customer": {"default_source": None, "invoice_settings": "invoice_settings"},
    "invoice_settings": {"default_payment_method": "payment_method"},
    "payment_method": {"customer": "customer"},
    "event": {},
    "webhook_endpoint": {},
    "webhook_attempt": {},
}
# What a balance transaction's source can be. A path through it may name a field of any, which the others pass over.
SOURCES = ("charge", "refund", "dispute", "payout")
_FIELDS = EXPANDABLE | {"source": {name: to for kind in SOURCES for name, to in EXPANDABLE[kind].items()}}


def plan_expansion(kind: str, paths: tuple[str, ...], is_list: bool, credential: Credential) -> Expansion:
    """Validates `expand` before the request runs, so that no payment is followed by a 400."""
    plan: Expansion = {}
    for path in paths:
        if is_list and not path.startswith("data."):
            raise invalid("expand", f"a path that starts with `data.` on a list, as in data.{path}")
        fields = (path.removeprefix("data.") if is_list else path).replace("refunds.data.", "refunds.").split(".")
        if len(fields) > MAX_EXPAND_DEPTH:
            raise invalid("expand", f"at most {MAX_EXPAND_DEPTH} levels deep")
        branch, owner = plan, EXPANDABLE[kind]
        for field in fields:
            if field not in owner:
                raise Refusal("parameter_invalid", f"This property cannot be expanded ({path}).", param="expand")
            target = owner[field]
            for shown in SOURCES if target == "source" else [target]:
                if shown in shapes.PREFIXES:
                    credential.require(f"{shown}s", write=False)
            branch, owner = branch.setdefault(field, {}), _FIELDS[target] if target else {}
    return plan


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
        assert isinstance(subject, Payment)
        if kind == "charge":
            return self._render.charge(subject.intent, subject.operation(part_id))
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
            if target and field == "refunds" and isinstance(subject, Payment):
                refunds = [o.id for o in subject.operations if o.kind is Step.REFUND and o.attempt == part_id]
                newest = [(each, subject) for each in sorted(refunds, reverse=True)[:REFUNDS_SHOWN]]
                page = queries.ObjectPage(list(newest), len(refunds) > REFUNDS_SHOWN)
                shown[field] = await self.listed(
                    caller, "refund", page, f"/v1/refunds?charge={part_id}", inner, changing
                )
            elif field == "invoice_settings" and inner and (settings := shown.get(field)):
                if method_id := settings["default_payment_method"]:
                    method = await queries.find(caller, "payment_method", method_id)
                    deeper = inner["default_payment_method"]
                    settings["default_payment_method"] = await self.expanded(
                        caller, "payment_method", method, "", deeper
                    )
            elif target and isinstance(target_id, str):
                owner = subject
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
                elif target in ("customer", "payment_method"):
                    owner = await queries.find(caller, target, target_id)
                shown[field] = await self.expanded(caller, target, owner, target_id, inner, changing)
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
