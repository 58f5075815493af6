"""Every parameter and expansion in the types of Stripe's SDK has been decided, for each route that is offered."""

import inspect

import pytest
import stripe

from gateway.api.expansions import EXPANDABLE
from gateway.wire import params as wire
from gateway.wire.balance_shapes import BalanceTransactionList
from gateway.wire.payouts import PayoutList
from gateway.wire.webhook_params import EndpointCreate, EndpointUpdate, EventList

SCHEMAS = {
    "PaymentIntentCreate": wire.PaymentCreate,
    "PaymentIntentUpdate": wire.PaymentUpdate,
    "PaymentIntentConfirm": wire.PaymentConfirm,
    "PaymentIntentCapture": wire.Capture,
    "PaymentIntentCancel": wire.Cancel,
    "PaymentIntentList": wire.PaymentList,
    "PaymentIntentRetrieve": wire.IntentRead,
    "SetupIntentCreate": wire.SetupCreate,
    "SetupIntentUpdate": wire.SetupUpdate,
    "SetupIntentConfirm": wire.SetupConfirm,
    "SetupIntentCancel": wire.Cancel,
    "SetupIntentList": wire.SetupList,
    "SetupIntentRetrieve": wire.IntentRead,
    "ChargeList": wire.ChargeList,
    "RefundCreate": wire.RefundCreate,
    "RefundUpdate": wire.Annotating,
    "RefundList": wire.PartList,
    "DisputeUpdate": wire.DisputeUpdate,
    "DisputeList": wire.PartList,
    "CustomerCreate": wire.CustomerCreate,
    "CustomerUpdate": wire.CustomerUpdate,
    "CustomerList": wire.CustomerList,
    "CustomerPaymentMethodList": wire.CustomerMethodList,
    "CustomerPaymentSourceList": wire.SourceList,
    "PaymentMethodList": wire.MethodList,
    "PaymentMethodAttach": wire.MethodAttach,
    "BalanceTransactionList": BalanceTransactionList,
    "PayoutList": PayoutList,
    "EventList": EventList,
    "WebhookEndpointCreate": EndpointCreate,
    "WebhookEndpointUpdate": EndpointUpdate,
}
NESTED = {
    "PaymentIntentCreateParamsPaymentMethodOptions": wire.MethodOptions,
    "PaymentIntentCreateParamsPaymentMethodOptionsCard": wire.CardOptions,
    "PaymentIntentCreateParamsPaymentMethodOptionsUpi": wire.RailOptions,
    "SetupIntentCreateParamsPaymentMethodOptions": wire.MethodOptions,
    "SetupIntentCreateParamsPaymentMethodOptionsCard": wire.CardOptions,
    "CustomerCreateParamsInvoiceSettings": wire.InvoiceSettings,
    "PaymentMethodUpdateParamsCard": wire.CardUpdate,
}


@pytest.mark.parametrize(
    ("name", "schema"), [*((f"{name}Params", each) for name, each in SCHEMAS.items()), *NESTED.items()]
)
def test_a_parameter_is_taken_or_is_refused_with_a_reason(name, schema):
    stripes = getattr(stripe.params, name).__annotations__.keys() - stripe.RequestOptions.__annotations__.keys()
    assert stripes - set(schema.__struct_fields__) - wire.UNHONOURED == set()


@pytest.mark.parametrize(
    "kind",
    [
        *("account", "payment_intent", "setup_intent", "setup_attempt", "charge", "refund", "dispute"),
        *("customer", "payment_method", "balance_transaction", "payout"),
    ],
)
def test_whatever_stripe_can_expand_may_be_asked_for(kind):
    fields = inspect.get_annotations(getattr(stripe, kind.title().replace("_", "")))
    stripes = {name for name, hint in fields.items() if "[str, ForwardRef" in str(hint) or "ListObject" in str(hint)}
    assert stripes
    assert stripes - EXPANDABLE[kind].keys() == set()
