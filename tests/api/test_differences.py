"""What shops that were written for Stripe ask for, where Tillgate has less or has it under another name."""

import uuid

import pytest
import requests

from gateway.payments import queries
from loadtests.harness.stack import wait_for
from tests.support.shop import VISA, Shop, refused
from tests.webhooks.receiver import Receiver

OLD = {"stripe_version": "2019-05-16"}
UPI = {"payment_method_data": {"type": "upi"}}


def card_options(**options):
    return {"payment_method_options": {"card": options}}


def test_a_key_reads_its_own_account_and_may_name_it_but_no_other(shop):
    account = shop.v1.accounts.retrieve_current()
    assert (account.id, account.business_profile.name) == (shop.merchant["id"], "Sandbox merchant")
    assert account.settings.dashboard.display_name == "Sandbox merchant"
    assert account.settings.payouts.schedule.to_dict() == {"interval": "daily", "delay_days": 2}
    assert shop.v1.accounts.retrieve(account.id, options={"stripe_account": account.id}) == account
    assert shop.v1.accounts.list(options={"stripe_context": account.id}).data == []
    other = shop.stack.new_merchant()["id"]
    assert refused(shop.v1.accounts.retrieve, other, status=404).code == "resource_missing"
    for options in ({"stripe_account": other}, {"stripe_account": account.id, "stripe_context": other}):
        assert refused(shop.v1.customers.list, options=options).code == "parameter_unsupported"


def test_what_a_customer_cannot_have_is_an_empty_list_or_null(shop):
    lists, nulls = ["sources", "subscriptions", "tax_ids"], ["tax", "invoice_credit_balance", "default_source"]
    customer = shop.v1.customers.create({"payment_method": "pm_card_visa", "expand": [*lists, *nulls]})
    assert [customer[name].data for name in lists] + [customer[name] for name in nulls] == [
        [],
        [],
        [],
        None,
        None,
        None,
    ]
    assert customer.sources.url == f"/v1/customers/{customer.id}/sources"
    assert "sources" not in shop.v1.customers.retrieve(customer.id)
    assert (
        shop.v1.customers.payment_sources.list(customer.id, {"object": "card", "expand": ["data.customer"]}).data == []
    )
    assert shop.v1.customers.tax_ids.list(customer.id).data == []
    assert refused(shop.v1.customers.payment_sources.list, "cus_1", status=404)
    for filters in ({"customer": customer.id, "type": "sepa_debit"}, {"type": "card"}):
        assert shop.v1.payment_methods.list(filters).data == []
    assert refused(shop.v1.payment_methods.list, {"customer": customer.id, "type": "crad"}).param == "type"
    shop.v1.customers.delete(customer.id)
    assert shop.v1.customers.retrieve(customer.id, {"expand": lists}).to_dict().keys() == {"id", "object", "deleted"}


def test_a_customers_details_for_invoices_are_taken_and_leave_the_default_card_alone(shop):
    details = {"business_name": "Acme", "invoice_prefix": "ACME", "next_invoice_sequence": 7, "tax_exempt": "reverse"}
    card = shop.card()
    params = {"payment_method": card, "invoice_settings": {"default_payment_method": card}, "balance": 0}
    customer = shop.v1.customers.create(params | details | {"tax_id_data": [{"type": "eu_vat", "value": "DE1"}]})
    assert customer.to_dict().items() >= details.items()
    edited = shop.v1.customers.update(customer.id, {"invoice_settings": {"footer": "Thanks"}, "tax_exempt": ""})
    assert (edited.invoice_settings.default_payment_method, edited.tax_exempt) == (card, "none")
    assert refused(shop.v1.customers.update, customer.id, {"default_source": card}).code == "parameter_unsupported"


def test_a_path_through_what_is_not_there_is_null_and_a_misspelt_one_is_refused(shop):
    paid = shop.pay(expand=["invoice.subscription", "latest_charge.transfer", "payment_method.billing_details"])
    assert (paid.invoice, paid.latest_charge.transfer, paid.payment_method.billing_details.name) == (None, None, None)
    assert refused(shop.create, expand=["latest_charge.transfre"]).param == "expand"


def test_a_charge_names_its_dispute_and_counts_its_refunds(shop):
    paid, disputed = shop.pay(), shop.pay("pm_card_createDispute")
    for _ in range(11):
        shop.v1.refunds.create({"payment_intent": paid.id, "amount": 1})
    charge = shop.v1.charges.retrieve(paid.latest_charge, {"expand": ["dispute", "refunds"]})
    assert (charge.dispute, charge.refunds.total_count, len(charge.refunds.data)) == (None, 11, 10)
    dispute = wait_for(lambda: shop.v1.charges.retrieve(disputed.latest_charge, {"expand": ["dispute"]}).dispute)
    assert (dispute.charge, dispute.status) == (disputed.latest_charge, "needs_response")
    assert shop.v1.charges.retrieve(disputed.latest_charge).dispute == dispute.id


def test_an_older_version_has_an_intents_latest_charge_and_a_charges_refunds_unasked(shop):
    intent = shop.intents.create({"amount": 500, "currency": "usd"}, OLD)
    assert (intent.charges.data, intent.charges.total_count) == ([], 0)
    error = refused(shop.intents.confirm, intent.id, {"payment_method": "pm_card_chargeDeclined"}, OLD, status=402)
    assert [charge.id for charge in error.payment_intent.charges.data] == [error.charge]
    paid = shop.intents.confirm(intent.id, {"payment_method": "pm_card_visa"}, OLD)
    assert ([charge.id for charge in paid.charges.data], paid.charges.total_count) == ([paid.latest_charge], 2)
    refund = shop.v1.refunds.create({"payment_intent": paid.id, "expand": ["payment_intent"]}, OLD)
    assert refund.payment_intent.charges.data[0].refunds.data[0].id == refund.id
    deeper = shop.intents.retrieve(paid.id, {"expand": ["charges.data.balance_transaction"]}, OLD)
    assert deeper.charges.data[0].balance_transaction.amount == 500
    assert "charges" not in shop.intents.retrieve(paid.id, options={"stripe_version": "2022-11-15"})


def test_an_endpoint_on_an_older_version_gets_those_lists_too(stack):
    shop = Shop(stack, fresh=True)
    with Receiver() as receiver:
        types = ["payment_intent.succeeded", "charge.refunded"]
        hook = shop.v1.webhook_endpoints.create(
            {"url": receiver.url, "enabled_events": types, "api_version": "2019-05-16"}
        )
        paid = shop.pay()
        first, second = (shop.v1.refunds.create({"payment_intent": paid.id, "amount": 5}) for _ in range(2))
        wait_for(lambda: len(receiver.accepted()) == 3)
        shop.v1.webhook_endpoints.delete(hook.id)
    shown = [post.event["data"]["object"] for post in receiver.posts]
    assert {each["charges"]["data"][0]["id"] for each in shown if "charges" in each} == {paid.latest_charge}
    refunds = {each["refunds"]["data"][0]["id"]: each["refunds"]["has_more"] for each in shown if "refunds" in each}
    assert refunds == {first.id: False, second.id: True}


def test_the_older_routes_refund_a_charge_once_for_each_key(shop):
    paid = shop.pay()
    path, key = f"/v1/charges/{paid.latest_charge}", str(uuid.uuid4())
    form = {"amount": 100, "refund_application_fee": "false", "metadata[why]": "late"}
    refund, replayed = (shop.post(f"{path}/refunds", form, idempotency_key=key).json() for _ in range(2))
    assert (refund["object"], refund["amount"], refund["metadata"], replayed) == (
        "refund",
        100,
        {"why": "late"},
        refund,
    )
    assert shop.post(f"{path}/refund", {"amount": ""}).status_code == 400
    charge = shop.post(f"{path}/refund").json()
    assert (charge["id"], charge["amount_refunded"]) == (paid.latest_charge, 1099)
    assert [each["amount"] for each in shop.request("GET", f"{path}/refunds").json()["data"]] == [999, 100]
    assert [entry["amount"] for entry in shop.journal(paid.id, "refund")] == [100, 999]
    stranger = Shop(shop.stack, fresh=True)
    for method, suffix in (("POST", "refund"), ("POST", "refunds"), ("GET", "refunds")):
        assert stranger.request(method, f"{path}/{suffix}").status_code == 404


def test_a_scoped_key_gains_nothing_by_an_older_route_or_version(shop):
    scopes = ("--scope", "charges:write", "--scope", "payment_intents:read")
    key = shop.stack.cli_json("merchants", "keys", "issue", shop.merchant["id"], *scopes)["key"]
    paid, old = shop.pay(), {"Stripe-Version": "2019-05-16"}
    read = wait_for(lambda: shop.request("GET", f"/v1/payment_intents/{paid.id}", key=key, headers=old))
    assert read.json()["charges"]["data"][0]["refunds"] is None
    for suffix in ("refund", "refunds"):
        assert shop.post(f"/v1/charges/{paid.latest_charge}/{suffix}", key=key).status_code == 403
    assert shop.request("GET", "/v1/account", key=key).status_code == 403


def test_the_balances_history_is_its_transactions(shop):
    charge = shop.v1.charges.retrieve(shop.pay().latest_charge)
    path = "/v1/balance/history"
    assert shop.request("GET", f"{path}/{charge.balance_transaction}").json()["source"] == charge.id
    [listed] = wait_for(lambda: shop.request("GET", path, params={"source": charge.id}).json()["data"])
    assert listed["id"] == charge.balance_transaction


def test_types_that_are_not_offered_are_passed_over_while_one_is_left(shop):
    assert shop.pay(payment_method_types=["link", "card", "klarna"]).payment_method_types == ["card"]
    for types in (["link"], ["crad", "upi"]):
        assert refused(shop.create, payment_method_types=types).param == "payment_method_types"
    intent = shop.create(currency="inr", excluded_payment_method_types=["upi", "klarna"])
    assert (intent.payment_method_types, intent.excluded_payment_method_types) == (["card"], ["upi", "klarna"])
    assert refused(shop.intents.confirm, intent.id, UPI).param == "payment_method"
    assert shop.intents.update(intent.id, {"excluded_payment_method_types": ""}).payment_method_types == ["card", "upi"]


def test_what_moves_no_money_is_accepted(shop):
    mandate = {"amount": 5, "amount_type": "maximum", "interval": "sporadic", "supported_types": ["india"]}
    card = {"mandate_options": mandate, "network": "visa", "moto": False, "installments": {"enabled": True}}
    paid = shop.pay(
        payment_method_options={"card": card, "klarna": {"preferred_locale": "en-GB"}},
        mandate_data={"customer_acceptance": {"type": "offline"}},
        amount_details={"line_items": [{"product_name": "Tea", "quantity": 1, "tax": {"total_tax_amount": 0}}]},
        radar_options={"session": "rse_1"},
        payment_method_configuration="pmc_1",
        application_fee_amount=0,
        on_behalf_of="",
    )
    assert (paid.status, paid.payment_method_options.to_dict()) == ("succeeded", {"card": {"network": "visa"}})
    assert shop.intents.retrieve(paid.id, {"client_secret": paid.client_secret}) == paid
    assert (
        shop.v1.refunds.create({"payment_intent": paid.id, "currency": "USD", "reverse_transfer": False}).amount == 1099
    )


@pytest.mark.parametrize(
    ("options", "param", "code"),
    [
        ({"card": {"moto": True}}, "[card][moto]", "parameter_unsupported"),
        ({"card": {"require_cvc_recollection": True}}, "[card][require_cvc_recollection]", "parameter_unsupported"),
        ({"card": {"three_d_secure": {"cryptogram": "a"}}}, "[card][three_d_secure]", "parameter_unsupported"),
        ({"card": {"installments": {"plan": {"count": 3}}}}, "[card][installments][plan]", "parameter_unsupported"),
        ({"card": {"capture_metod": "manual"}}, "[card][capture_metod]", "parameter_unknown"),
        ({"crad": {"capture_method": "manual"}}, "[crad]", "parameter_unknown"),
    ],
)
def test_an_option_that_would_move_money_otherwise_is_refused_by_name(shop, options, param, code):
    error = refused(shop.pay, payment_method_options=options)
    assert (error.param, error.code) == (f"payment_method_options{param}", code)


def test_a_sum_that_is_not_the_payments_own_is_refused(shop):
    intent = shop.create(payment_method="pm_card_visa")
    assert refused(shop.intents.confirm, intent.id, {"amount_to_confirm": 500}).param == "amount_to_confirm"
    assert shop.intents.confirm(intent.id, {"amount_to_confirm": 1099}).status == "succeeded"
    for name, value in (("currency", "eur"), ("customer", "cus_1")):
        assert refused(shop.v1.refunds.create, {"payment_intent": intent.id, name: value}).param == name


def test_a_cards_own_terms_hold_and_save_a_card_and_leave_upi_as_it_was(shop):
    customer = shop.v1.customers.create().id
    terms = {"currency": "inr", "customer": customer} | card_options(
        capture_method="manual", setup_future_usage="off_session"
    )
    held = shop.pay(**terms)
    assert (held.status, held.capture_method, held.setup_future_usage) == ("requires_capture", "automatic", None)
    assert [entry["captured"] for entry in shop.journal(held.id)] == [0]
    assert shop.v1.payment_methods.retrieve(held.payment_method).customer == customer
    assert shop.intents.capture(held.id, {"statement_descriptor_suffix": "TEA"}).status == "succeeded"

    declined = refused(shop.pay, "pm_card_chargeDeclined", **terms, status=402).payment_intent
    assert declined.payment_method_types == ["card", "upi"]
    shop.answer_upi(shop.intents.confirm(declined.id, UPI))
    assert shop.becomes(declined, "succeeded").amount_received == 1099


@pytest.mark.parametrize(
    ("own", "cards", "told"), [(None, "off_session", "off_session"), ("off_session", "none", None)]
)
def test_the_buyer_is_told_that_a_card_will_be_saved_by_the_cards_own_terms(shop, own, cards, told):
    options, usage = card_options(setup_future_usage=cards), {"setup_future_usage": own}
    assert shop.read_in_browser(shop.create(**options, **usage)).json()["setup_future_usage"] == told
    item = {"quantity": 1, "price_data": {"currency": "usd", "unit_amount": 500, "product_data": {"name": "Tea"}}}
    params = {"mode": "payment", "line_items": [item], "payment_intent_data": usage} | options
    page = requests.get(shop.v1.checkout.sessions.create(params).url, timeout=30)
    assert (page.status_code, "to save this card" in page.text) == (200, told is not None)


def test_options_are_merged_and_the_intents_own_terms_come_back_when_one_is_removed(shop):
    intent = shop.create(payment_method="pm_card_visa", **card_options(capture_method="manual"))
    edited = shop.intents.update(intent.id, card_options(request_three_d_secure="any"))
    assert edited.payment_method_options.card.to_dict() == {"capture_method": "manual", "request_three_d_secure": "any"}
    assert shop.intents.confirm(intent.id, card_options(capture_method="")).status == "succeeded"

    kept = shop.create(payment_method="pm_card_visa", **card_options(capture_method="manual"))
    assert shop.intents.confirm(kept.id, {"capture_method": "automatic_async"}).status == "requires_capture"
    assert (
        refused(shop.intents.update, kept.id, card_options(capture_method="")).code == "payment_intent_unexpected_state"
    )

    saving = {"customer": shop.v1.customers.create().id, "setup_future_usage": "off_session"}
    unsaved = shop.pay(**saving, **card_options(setup_future_usage="none"))
    assert shop.v1.payment_methods.retrieve(unsaved.payment_method).customer is None
    assert refused(shop.v1.setup_intents.create, card_options(capture_method="manual")).code == "parameter_unknown"


def test_a_cards_expiry_and_preferred_network_can_be_updated_and_its_number_cannot(shop):
    card = shop.card()
    updated = shop.v1.payment_methods.update(card, {"card": {"exp_year": 49, "networks": {"preferred": "visa"}}}).card
    assert (updated.exp_month, updated.exp_year, updated.networks.preferred) == (12, 2049, "visa")
    for expiry, code in (({"exp_year": 2020}, "invalid_expiry_year"), ({"exp_month": 13}, "invalid_expiry_month")):
        assert refused(shop.v1.payment_methods.update, card, {"card": expiry}, status=402).code == code
    for fields in ({"number": VISA}, {"exp_month": 1, "cvc": "737"}):
        assert refused(shop.v1.payment_methods.update, card, {"card": fields}).code == "card_data_refused"
    assert shop.pay(card, expand=["latest_charge"]).latest_charge.payment_method_details.card.exp_year == 2049


def test_a_rupay_card_is_entered_with_a_preferred_network_and_pays(shop):
    intent = shop.create(currency="inr")
    card = {"number": "6521500000000006", "exp_month": 12, "exp_year": 2044, "networks": {"preferred": "visa"}}
    body, auth = (
        {"type": "card", "client_secret": intent.client_secret, "card": card},
        (shop.merchant["publishable_key"], ""),
    )
    entered = requests.post(f"{shop.cde}/v1/payment_methods", json=body, auth=auth, timeout=30).json()
    assert (entered["card"]["brand"], entered["card"]["networks"]["preferred"]) == ("rupay", "visa")
    assert shop.intents.confirm(intent.id, {"payment_method": entered["id"]}).status == "succeeded"


def test_a_filter_with_no_index_finds_its_objects_beyond_a_first_read_in_either_direction(shop):
    customer = shop.v1.customers.create({"payment_method": (card := shop.card())}).id
    wanted = {"customer": customer, "payment_method": card}
    oldest = shop.v1.setup_intents.create(wanted).id
    with requests.Session() as session:
        for _ in range(queries.SCAN_OBJECTS + 1):
            auth = (shop.merchant["secret_key"], "")
            session.post(
                f"{shop.api}/v1/setup_intents", {"customer": customer}, auth=auth, timeout=30
            ).raise_for_status()
    newest = shop.v1.setup_intents.create(wanted).id

    def listed(**paging):
        page = shop.v1.setup_intents.list({"payment_method": card} | paging)
        return [each.id for each in page.data], page.has_more

    assert (listed(), listed(limit=1)) == (([newest, oldest], False), ([newest], True))
    assert (listed(starting_after=newest), listed(ending_before=oldest)) == (([oldest], False), ([newest], False))
    assert refused(shop.v1.setup_intents.list, {"payment_method": shop.card()}).param == "payment_method"
    shop.v1.payment_methods.update(card, {"allow_redisplay": "always"})
    for redisplay, found in (("always", [card]), ("limited", [])):
        assert [
            each.id for each in shop.v1.customers.payment_methods.list(customer, {"allow_redisplay": redisplay})
        ] == found
