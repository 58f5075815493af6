"""Renders stored objects in Stripe's shapes.

CPython passes more than 15 keywords through a dict, at several times the cost. So the shapes that every payment
needs are built from 15 fields at most, and then given the rest.
"""

from typing import Any, Literal

from msgspec import UNSET
from msgspec.structs import asdict, replace

from adapters.vocabulary import Rail, Reason
from gateway.core.ids import created_ms
from gateway.events.objects import Customer, Dispute, Intent, Operation, PaymentMethod, State, Status
from gateway.events.statement_line import expected_lines, line_id
from gateway.wire import nested, parts, shapes
from gateway.wire.amounts import render_amount
from gateway.wire.balance_shapes import render_balance_transaction
from gateway.wire.declines import code_and_message, describe_failure
from gateway.wire.method_options import card_usage, own_terms, terms_for
from gateway.wire.params import EVIDENCE_FIELDS

# An enum's member is slow to look up.
_CAPTURABLE, _UNDECIDED = Status.REQUIRES_CAPTURE, Status.PROCESSING
_SUCCEEDED, _FAILED = State.SUCCEEDED, State.FAILED

_PROCESSING: parts.Processing = {
    "type": "card",
    "message": "The outcome is not known yet. Do not retry or take payment another way: it will be reported.",
}
_ANY_METHOD: parts.AutomaticMethods = {"enabled": True, "allow_redirects": "always"}
_NO_REDIRECTS: parts.AutomaticMethods = {"enabled": True, "allow_redirects": "never"}
UNUSED_EVIDENCE = (
    *("cancellation_policy", "customer_communication", "customer_signature", "duplicate_charge_documentation"),
    *("receipt", "refund_policy", "service_documentation", "shipping_documentation", "uncategorized_file"),
    "appeal",
)


def method_types(intent: Intent) -> tuple[Rail, ...]:
    if excluded := intent.excluded_types:
        return tuple(rail for rail in method_types(replace(intent, excluded_types=None)) if rail not in excluded)
    if intent.method_types is not None:
        return intent.method_types
    if intent.currency != "inr":
        return ("card",)
    if intent.payment_method_options is not None:
        intent = replace(intent, **terms_for(intent, "upi"))
    one_off = intent.capture_method != "manual" and intent.setup_future_usage is None
    return ("card", "upi") if one_off and not intent.no_redirects else ("card",)


class Renderer:
    def __init__(self, livemode: bool) -> None:
        self.livemode = livemode

    def intent(self, intent: Intent, client_secret: str | None) -> shapes.PaymentIntent | shapes.SetupIntent:
        shown = self._setup(intent) if intent.is_setup else self._payment(intent)
        shown.client_secret = client_secret
        shown.customer = intent.customer
        shown.description = intent.description
        shown.payment_method = intent.payment_method
        shown.cancellation_reason = intent.cancellation_reason
        if intent.method_types is None:
            shown.automatic_payment_methods = _NO_REDIRECTS if intent.no_redirects else _ANY_METHOD
        if intent.payment_method_options is not None:
            shown.payment_method_options = intent.payment_method_options
        if intent.excluded_types is not None:
            shown.excluded_payment_method_types = intent.excluded_types
        if intent.action is not None:
            shown.next_action = nested.next_action_for_server(intent)
        return shown

    def intent_for_browser(self, intent: Intent) -> shapes.BrowserPaymentIntent | shapes.BrowserSetupIntent:
        shape = shapes.BrowserSetupIntent if intent.is_setup else shapes.BrowserPaymentIntent
        error = describe_failure(intent.failure, intent.kind) if intent.failure else None
        if error and intent.contradicted:
            error["code"], error["message"] = "outcome_unknown", "Your payment may have gone through. Do not pay again."
        return shape(intent.id, intent.status, nested.next_action(intent), error)

    def intent_status(self, intent: Intent) -> Any:
        """Those fields of the whole intent that its status shape names."""
        shape = shapes.SetupIntentStatus if intent.is_setup else shapes.PaymentIntentStatus
        fields = asdict(self.intent(intent, None)) | asdict(self.intent_for_browser(intent))
        fields["setup_future_usage"] = card_usage(intent)
        # Whoever has the id of a card that is not saved for a customer can pay another intent with it.
        if not (intent.customer and intent.setup_future_usage and intent.status in (Status.SUCCEEDED, _CAPTURABLE)):
            fields["payment_method"] = None
        return shape(**{name: fields[name] for name in shape.__struct_fields__})

    def last_error(self, intent: Intent) -> parts.Decline | None:
        failure = intent.failure
        if failure is None:
            return None
        if not failure.method:  # a restore lost it
            return describe_failure(failure, intent.kind)
        tried = PaymentMethod(failure.method, intent.merchant, 0, "card" if failure.card else "upi", failure.card)
        return describe_failure(failure, intent.kind) | {"payment_method": self.payment_method(tried)}

    def _payment(self, intent: Intent) -> shapes.PaymentIntent:
        amount = render_amount(intent.amount, intent.currency)
        received = intent.amount_received
        shown = shapes.PaymentIntent(
            id=intent.id,
            created=created_ms(intent.id) // 1_000,
            livemode=self.livemode,
            metadata=intent.metadata,
            status=intent.status,
            payment_method_types=method_types(intent),
            amount=amount,
            amount_capturable=amount if intent.status is _CAPTURABLE else 0,
            amount_received=amount if received == intent.amount else render_amount(received, intent.currency),
            currency=intent.currency,
            capture_method=intent.capture_method,
            latest_charge=intent.attempt,
            order_reference=intent.order_reference,
            receipt_email=intent.receipt_email,
            setup_future_usage=intent.setup_future_usage,
        )
        shown.statement_descriptor = intent.statement_descriptor
        shown.statement_descriptor_suffix = intent.statement_descriptor_suffix
        if intent.overridden is not None:
            shown = replace(shown, **own_terms(intent))
        if intent.manual_confirmation:
            shown.confirmation_method = "manual"
        if intent.canceled_ms is not None:
            shown.canceled_at = intent.canceled_ms // 1_000
        if intent.failure is not None:
            shown.last_payment_error = self.last_error(intent)
        if intent.collections is not None:
            shown.collections = {"account": intent.collections.account, "period": intent.collections.period}
        if intent.status is _UNDECIDED:
            shown.processing = _PROCESSING
        if intent.shipping is not None:
            shown.shipping = nested.shipping(intent.shipping)
        return shown

    def _setup(self, intent: Intent) -> shapes.SetupIntent:
        return shapes.SetupIntent(
            id=intent.id,
            created=created_ms(intent.id) // 1_000,
            livemode=self.livemode,
            metadata=intent.metadata,
            status=intent.status,
            payment_method_types=method_types(intent),
            last_setup_error=self.last_error(intent),
            latest_attempt=intent.attempt,
            usage=intent.setup_future_usage or "off_session",
        )

    def setup_attempt(self, intent: Intent, attempt: Operation) -> shapes.SetupAttempt:
        progress = _public_state(attempt)
        open_status: Literal["requires_action", "processing"] = "requires_action" if intent.action else "processing"
        details = nested.charged_method(attempt)
        assert attempt.method is not None and details is not None  # only a payment's attempt is ever recovered
        return shapes.SetupAttempt(
            id=attempt.id,
            created=created_ms(attempt.id) // 1_000,
            livemode=self.livemode,
            status=open_status if progress == "pending" else progress,
            setup_intent=intent.id,
            customer=attempt.customer,
            payment_method=attempt.method,
            payment_method_details=details,
            setup_error=self.last_error(intent),
            usage=intent.setup_future_usage or "off_session",
        )

    def charge(self, intent: Intent, attempt: Operation) -> shapes.Charge:
        shown = shapes.Charge(
            id=attempt.id,
            created=created_ms(attempt.id) // 1_000,
            livemode=self.livemode,
            metadata=intent.metadata,
            status=_public_state(attempt),
            amount=render_amount(attempt.amount, attempt.currency),
            amount_captured=render_amount(attempt.captured, attempt.currency),
            amount_refunded=render_amount(attempt.refunded, attempt.currency),
            currency=attempt.currency,
            paid=attempt.state is _SUCCEEDED,
            captured=attempt.captured > 0,
            refunded=0 < attempt.captured == attempt.refunded,
            billing_details=nested.billing_details(attempt.billing_details),
            payment_intent=intent.id,
            payment_method_details=nested.charged_method(attempt),
        )
        shown.disputed = attempt.disputed
        shown.dispute = attempt.latest_dispute
        shown.customer = attempt.customer
        shown.description = intent.description
        shown.outcome = nested.outcome(attempt)
        shown.payment_method = attempt.method
        shown.receipt_email = intent.receipt_email
        shown.statement_descriptor = intent.statement_descriptor
        shown.statement_descriptor_suffix = intent.statement_descriptor_suffix
        if intent.shipping is not None:
            shown.shipping = nested.shipping(intent.shipping)
        if attempt.captured:
            shown.balance_transaction = line_id(attempt.id)
        if attempt.state is _FAILED:
            shown.failure_code, shown.failure_message = code_and_message(attempt.reason, by_card=bool(attempt.card))
        return shown

    def refund(self, intent: Intent, attempt: Operation, refund: Operation) -> shapes.Refund:
        shown = shapes.Refund(
            id=refund.id,
            created=created_ms(refund.id) // 1_000,
            livemode=self.livemode,
            metadata=refund.metadata,
            status=_public_state(refund),
            amount=render_amount(refund.amount, intent.currency),
            currency=intent.currency,
            charge=attempt.id,
            payment_intent=intent.id,
            customer=attempt.customer,
            payment_method=attempt.method,
            reason=refund.motive,
            balance_transaction=line_id(refund.id),
            destination_details=nested.refund_destination(attempt),
        )
        if refund.state is _FAILED:
            shown.failure_reason = "unknown" if refund.reason in (Reason.NOT_SENT, None) else "declined"
            shown.failure_balance_transaction = line_id(refund.id, reversal=True)
        return shown

    def dispute(self, intent: Intent, attempt: Operation, dispute: Dispute, now_ms: int) -> shapes.Dispute:
        return shapes.Dispute(
            id=dispute.id,
            created=created_ms(dispute.id) // 1_000,
            livemode=self.livemode,
            metadata=dispute.metadata,
            status=dispute.status,
            amount=render_amount(dispute.amount, intent.currency),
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
            balance_transactions=[
                render_balance_transaction(each) for each in expected_lines(dispute, intent.currency)
            ],
            is_charge_refundable=dispute.status == "won" and attempt.refunded < attempt.captured,
            payment_method_details=nested.disputed_method(attempt),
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
            business_name=customer.business_name or UNSET,
            individual_name=customer.individual_name or UNSET,
            invoice_prefix=customer.invoice_prefix,
            next_invoice_sequence=customer.next_invoice_sequence,
            tax_exempt=customer.tax_exempt or "none",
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
            card=nested.method_card(method.card, method.preferred_network) if method.card else None,
            upi={"vpa": None} if method.type == "upi" else None,
            customer=method.customer,
            billing_details=nested.billing_details(method.billing_details),
            allow_redisplay=method.allow_redisplay,
        )


def _public_state(operation: Operation) -> shapes.Progress:
    if operation.state is _SUCCEEDED:
        return "succeeded"
    return "failed" if operation.state is _FAILED else "pending"
