"""What Stripe has and Tillgate does not is an empty list, and cannot be made."""

import re
from pathlib import Path

import stripe

from gateway.api.absent_resources import absent_routes
from tests.support.shop import refused


def test_each_is_a_list_that_stripes_sdk_has():
    services = "".join(file.read_text() for file in Path(stripe.__file__).parent.rglob("_*_service.py"))
    lists = set(re.findall(r'"get",\s+"(/v[12]/[\w/]+)",', services))
    assert {route.path for route in absent_routes()} <= lists


def test_a_list_is_empty_whatever_its_filters_but_only_for_a_secret_key(shop):
    filters = {"customer": "cus_1", "status": "all", "current_period_end": {"gt": 5}, "expand": ["data.discounts"]}
    assert list(shop.v1.subscriptions.list(filters).auto_paging_iter()) == []
    assert list(shop.stack.client().v2.core.accounts.list().auto_paging_iter()) == []
    for key in ("sk_test_unknown", shop.merchant["publishable_key"]):
        assert shop.request("GET", "/v1/invoices", key=key).status_code == 401


def test_making_one_is_refused_with_the_name_of_what_is_not_offered(shop):
    error = refused(shop.v1.subscriptions.create, {"customer": "cus_1", "items": [{"price": "price_1"}]})
    assert (error.code, "does not offer subscriptions" in error.message) == ("not_offered", True)
    assert "Connect" in refused(shop.v1.transfers.create, {"currency": "usd", "destination": "acct_1"}).message
