"""Renders stored objects in Stripe's shapes."""

from adapters.vocabulary import Rail, Reason
from gateway.core.ids import created_ms
from gateway.events.objects import Customer, Dispute, Intent, Operation, PaymentMethod, State, Status
from gateway.events.statement import foreseen, line_id
from gateway.wire import nested, parts, shapes
from gateway.wire.amounts import show_amount
from gateway.wire.balance_shapes import show_line
from gateway.wire.declines import code_and_message, describe_failure
from gateway.wire.params import EVIDENCE_FIELDS
from gateway.wire.shapes import Object

_PROCESSING: parts.Processing = {
    "type": "card",
    "message": "The outcome is not known yet. Do not retry or take payment another way: it will be reported.",
}
UNUSED_EVIDENCE = (
    *("cancellation_policy", "customer_communication", "customer_signature", "duplicate_charge_documentation"),
    *("receipt", "refund_policy", "service_documentation", "shipping_documentation", "uncategorized_file"),
    "appeal",
)


def method_types(intent: Intent) -> tuple[Rail, ...]:
    if intent.method_types is not None:
        return intent.method_types
    one_off = intent.capture_method != "manual" and intent.setup_future_usage is None
    return ("card", "upi") if intent.currency == "inr" and one_off and not intent.no_redirects else ("card",)


class Renderer:
    def __init__(self, livemode: bool) -> None:
        self.livemode = livemode

    def intent(self, intent: Intent, client_secret: str | None) -> shapes.PaymentIntent | shapes.SetupIntent:
        return self._setup(intent, client_secret) if intent.is_setup else self._payment(intent, client_secret)

    def intent_for_browser(self, intent: Intent) -> shapes.BrowserPaymentIntent | shapes.BrowserSetupIntent:
        shape = shapes.BrowserSetupIntent if intent.is_setup else shapes.BrowserPaymentIntent
        error = describe_failure(intent.failure, intent.kind) if intent.failure else None
        if error and intent.contradicted:
            error["code"], error["message"] = "outcome_unknown", "Your payment may have gone through. Do not pay again."
        return shape(intent.id, intent.status, nested.next_action(intent), error)

    def last_error(self, intent: Intent) -> parts.Decline | None:
        failure = intent.failure
        if failure is None:
            return None
        tried = PaymentMethod(failure.method, intent.merchant, 0, "card" if failure.card else "upi", failure.card)
        return describe_failure(failure, intent.kind) | {"payment_method": self.payment_method(tried)}

    def _either_intent(self, intent: Intent, client_secret: str | None) -> Object:
        return {
            "id": intent.id,
            "created": created_ms(intent.id) // 1_000,
            "livemode": self.livemode,
            "metadata": intent.metadata,
            "status": intent.status,
            "client_secret": client_secret,
            "customer": intent.customer,
            "description": intent.description,
            "payment_method": intent.payment_method,
            "payment_method_types": method_types(intent),
            "automatic_payment_methods": nested.automatic_methods(intent),
            "next_action": nested.next_action(intent),
            "cancellation_reason": intent.cancellation_reason,
        }

    def _payment(self, intent: Intent, client_secret: str | None) -> shapes.PaymentIntent:
        amount = show_amount(intent.amount, intent.currency)
        return shapes.PaymentIntent(
            **self._either_intent(intent, client_secret),
            amount=amount,
            amount_capturable=amount if intent.status is Status.REQUIRES_CAPTURE else 0,
            amount_received=show_amount(intent.amount_received, intent.currency),
            currency=intent.currency,
            capture_method=intent.capture_method,
            canceled_at=intent.canceled_ms and intent.canceled_ms // 1_000,
            last_payment_error=self.last_error(intent),
            latest_charge=intent.attempt,
            order_reference=intent.order_reference,
            collections={"account": debt.account, "period": debt.period} if (debt := intent.collections) else None,
            processing=_PROCESSING if intent.status is Status.PROCESSING else None,
            receipt_email=intent.receipt_email,
            setup_future_usage=intent.setup_future_usage,
            shipping=nested.shipping(intent.shipping),
            statement_descriptor=intent.statement_descriptor,
            statement_descriptor_suffix=intent.statement_descriptor_suffix,
        )

    def _setup(self, intent: Intent, client_secret: str | None) -> shapes.SetupIntent:
        return shapes.SetupIntent(
            **self._either_intent(intent, client_secret),
            last_setup_error=self.last_error(intent),
            latest_attempt=intent.attempt,
            usage=intent.setup_future_usage or "off_session",
        )

    def charge(self, intent: Intent, attempt: Operation) -> shapes.Charge:
        code, message = code_and_message(attempt.reason) if attempt.state is State.FAILED else (None, None)
        return shapes.Charge(
            id=attempt.id,
            created=created_ms(attempt.id) // 1_000,
            livemode=self.livemode,
            metadata=intent.metadata,
            status=_public_state(attempt),
            amount=show_amount(attempt.amount, attempt.currency),
            amount_captured=show_amount(attempt.captured, attempt.currency),
            amount_refunded=show_amount(attempt.refunded, attempt.currency),
            currency=attempt.currency,
            paid=attempt.state is State.SUCCEEDED,
            captured=attempt.captured > 0,
            refunded=0 < attempt.captured == attempt.refunded,
            disputed=attempt.disputed,
            balance_transaction=line_id(attempt.id) if attempt.captured else None,
            billing_details=nested.billing_details(attempt.billing_details),
            customer=attempt.customer,
            description=intent.description,
            failure_code=code,
            failure_message=message,
            outcome=nested.outcome(attempt),
            payment_intent=intent.id,
            payment_method=attempt.method,
            payment_method_details=nested.charged_method(attempt),
            receipt_email=intent.receipt_email,
            shipping=nested.shipping(intent.shipping),
            statement_descriptor=intent.statement_descriptor,
            statement_descriptor_suffix=intent.statement_descriptor_suffix,
        )

    def refund(self, intent: Intent, attempt: Operation, refund: Operation) -> shapes.Refund:
        failure_reason = "unknown" if refund.reason in (Reason.NOT_SENT, None) else "declined"
        return shapes.Refund(
            id=refund.id,
            created=created_ms(refund.id) // 1_000,
            livemode=self.livemode,
            metadata=refund.metadata,
            status=_public_state(refund),
            amount=show_amount(refund.amount, intent.currency),
            currency=intent.currency,
            charge=attempt.id,
            payment_intent=intent.id,
            customer=attempt.customer,
            payment_method=attempt.method,
            reason=refund.motive,
            failure_reason=failure_reason if refund.state is State.FAILED else None,
            balance_transaction=line_id(refund.id),
            failure_balance_transaction=line_id(refund.id, undoing=True) if refund.state is State.FAILED else None,
            destination_details={"type": "card", "card": {"type": "refund"}} if attempt.card else {"type": "upi"},
        )

    def dispute(self, intent: Intent, attempt: Operation, dispute: Dispute, now_ms: int) -> shapes.Dispute:
        return shapes.Dispute(
            id=dispute.id,
            created=created_ms(dispute.id) // 1_000,
            livemode=self.livemode,
            metadata=dispute.metadata,
            status=dispute.status,
            amount=show_amount(dispute.amount, intent.currency),
            currency=intent.currency,
            charge=attempt.id,
            payment_intent=intent.id,
            reason=dispute.reason,
            evidence=dict.fromkeys(EVIDENCE_FIELDS + UNUSED_EVIDENCE) | dispute.evidence | {"enhanced_evidence": {}},
            evidence_details={
                "due_by": dispute.due_by_s,
                "has_evidence": bool(dispute.evidence),
                "past_due": dispute.status == "needs_response" and dispute.is_past_due(now_ms),
                "submission_count": dispute.submissions,
                "submission_method": "manual" if dispute.submissions else "not_submitted",
                "enhanced_eligibility": {},
            },
            balance_transactions=[show_line(each) for each in foreseen(dispute, intent.currency)],
            is_charge_refundable=dispute.status == "won" and attempt.refunded < attempt.captured,
            payment_method_details=nested.disputed_method(attempt.card),
        )

    def customer(self, customer: Customer) -> shapes.Customer | shapes.DeletedCustomer:
        if customer.deleted:
            return shapes.DeletedCustomer(customer.id)
        return shapes.Customer(
            id=customer.id,
            created=created_ms(customer.id) // 1_000,
            livemode=self.livemode,
            metadata=customer.metadata,
            email=customer.email,
            name=customer.name,
            phone=customer.phone,
            description=customer.description,
            address=None if customer.address is None else nested.address(customer.address),
            shipping=nested.shipping(customer.shipping),
            preferred_locales=customer.preferred_locales or (),
            invoice_settings={
                "default_payment_method": customer.default_payment_method,
                "custom_fields": None,
                "footer": None,
                "rendering_options": None,
            },
        )

    def payment_method(self, method: PaymentMethod) -> shapes.PaymentMethod:
        return shapes.PaymentMethod(
            id=method.id,
            created=created_ms(method.id) // 1_000,
            livemode=self.livemode,
            metadata=method.metadata,
            type=method.type,
            card=nested.method_card(method.card) if method.card else None,
            upi={"vpa": None} if method.type == "upi" else None,
            customer=method.customer,
            billing_details=nested.billing_details(method.billing_details),
            allow_redisplay=method.allow_redisplay,
        )


def _public_state(operation: Operation) -> shapes.Progress:
    if operation.state is State.SUCCEEDED:
        return "succeeded"
    return "failed" if operation.state is State.FAILED else "pending"
