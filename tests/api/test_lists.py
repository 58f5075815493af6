"""Lists: newest first, paged from a cursor in either direction, and filtered by time."""

import time

import pytest

from tests.support.shop import Shop


@pytest.fixture(scope="module")
def filled(stack):
    shop = Shop(stack, fresh=True)
    intents = [shop.pay(amount=100 + number) for number in range(12)]
    time.sleep(1.1)  # into another second
    intents += [shop.pay(amount=200 + number) for number in range(11)]
    return shop, intents[::-1]


def ids(objects):
    return [each.id for each in objects]


def test_a_list_is_newest_first_and_the_sdk_pages_through_all_of_it(filled):
    shop, newest_first = filled
    first = shop.intents.list()
    assert (ids(first.data), first.has_more, first.url) == (ids(newest_first[:10]), True, "/v1/payment_intents")
    assert ids(shop.intents.list({"limit": 4}).auto_paging_iter()) == ids(newest_first)
    assert ids(shop.v1.charges.list({"limit": 7}).auto_paging_iter()) == [each.latest_charge for each in newest_first]
    assert shop.intents.list({"limit": 23}).has_more is False


def test_ending_before_gives_the_page_just_newer_than_the_cursor(filled):
    shop, newest_first = filled
    page = shop.intents.list({"ending_before": newest_first[10].id, "limit": 3})
    assert (ids(page.data), page.has_more) == (ids(newest_first[7:10]), True)
    assert shop.intents.list({"ending_before": newest_first[3].id, "limit": 3}).has_more is False


@pytest.mark.parametrize("bound", ["gt", "gte", "lt", "lte", "eq"])
@pytest.mark.parametrize("place", [10, 11])
def test_created_bounds_are_exact_to_the_second(filled, bound, place):
    shop, newest_first = filled
    second = newest_first[place].created
    expected = [each for each in newest_first if getattr(each.created, f"__{bound.replace('te', 'e')}__")(second)]
    listed = shop.intents.list({"created": second if bound == "eq" else {bound: second}, "limit": 100})
    assert ids(listed.data) == ids(expected)


def test_every_filter_of_every_list_is_refused_when_it_is_empty_or_blank(shop):
    paths, tried = shop.request("GET", "/openapi.json").json()["paths"], set()
    customer = shop.v1.customers.create({}).id
    for path, methods in paths.items():
        names = {each["name"] for each in methods.get("get", {}).get("parameters", []) if each.get("in") == "query"}
        if "limit" in names:
            needed = {"customer": customer} if path == "/v1/payment_methods" else {}
            for name in {*names, "created[gte]"} - {"starting_after", "ending_before"}:
                for blank in ("", " \t"):
                    answer = shop.request("GET", path.replace("{id}", customer), params=needed | {name: blank})
                    assert (answer.status_code, answer.json()["error"]["param"]) == (400, name.replace("[]", "[0]")), (
                        path
                    )
                tried.add(name)
    assert tried >= {"customer", "order_reference", "email", "payment_intent", "charge", "type", "payout", "event"}
    for path in ("/v1/charges?customer", "/v1/events?types[]=+", "/v1/customers//payment_methods"):
        assert shop.request("GET", path).status_code in (400, 404), path


def test_an_empty_cursor_asks_for_the_first_page(filled):
    shop, newest_first = filled
    assert ids(shop.intents.list({"starting_after": ""}).data) == ids(newest_first[:10])
