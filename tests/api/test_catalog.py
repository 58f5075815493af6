"""Products and one-time prices."""

import uuid

import pytest

from loadtests.harness.stack import wait_for
from tests.support.checkout import again, new_session
from tests.support.shop import Shop, at_once, refused


@pytest.fixture(scope="module")
def shop(stack):
    return Shop(stack, fresh=True)


def new_price(shop, **params):
    product = {} if "product" in params else {"product_data": {"name": "A mug"}}
    return shop.v1.prices.create({"currency": "usd", "unit_amount": 500} | product | params)


def ids(page):
    return [each.id for each in page.data]


def test_a_session_sells_a_price_as_it_was_and_only_while_it_is_active(shop):
    terms = {"currency": "usd", "unit_amount_decimal": "250.00"}
    product = shop.v1.products.create({"name": "A mug", "default_price_data": terms, "expand": ["default_price"]})
    price, lines = product.default_price, [{"price": product.default_price.id, "quantity": 3}]
    assert (price.unit_amount, price.product, price.type, price.recurring) == (250, product.id, "one_time", None)
    session = new_session(shop, line_items=lines)
    shop.v1.products.update(product.id, {"name": "A cup"})
    [item] = again(shop, session, "line_items").line_items.data
    assert (item.description, item.price.id, session.amount_total) == ("A mug", price.id, 750)
    for service, each in ((shop.v1.prices, price), (shop.v1.products, product)):
        service.update(each.id, {"active": False})
        assert refused(new_session, shop, line_items=lines).param == "line_items[0][price]"
        service.update(each.id, {"active": True})
    assert refused(shop.v1.prices.update, price.id, {"unit_amount": 1}).param == "unit_amount"
    assert refused(new_price, shop, recurring={"interval": "month"}).code == "parameter_unsupported"
    assert refused(new_session, Shop(shop.stack), line_items=lines).code == "resource_missing"
    assert refused(shop.v1.products.update, product.id, {"default_price": new_price(shop).id}).param == "default_price"


def test_each_change_is_an_event_and_what_a_line_item_made_is_neither_listed_nor_announced(stack):
    shop = Shop(stack, fresh=True)
    inline = again(shop, new_session(shop), "line_items").line_items.data[0].price
    assert "cannot be changed" in refused(shop.v1.prices.update, inline.id, {"active": True}).message
    sizes = {"height": 1.5, "length": 2, "weight": 3, "width": 4}
    details = {"unit_label": "mug", "package_dimensions": sizes, "images": ["https://shop.example/mug.png"]}
    gone = shop.v1.products.create({"name": "A mug", "marketing_features": [{"name": "Blue"}]} | details)
    assert (gone.package_dimensions.to_dict(), gone.marketing_features[0].name) == (sizes, "Blue")
    cleared = shop.v1.products.update(gone.id, dict.fromkeys(details, ""))
    assert [cleared[name] for name in details] == [None, None, []]
    price = new_price(shop)
    shop.v1.prices.update(price.id, {"nickname": "Retail"})
    assert "has prices" in refused(shop.v1.products.delete, price.product).message
    assert shop.v1.products.delete(gone.id).deleted
    refused(shop.v1.products.retrieve, gone.id, status=404)
    assert (ids(shop.v1.products.list()), ids(shop.v1.prices.list())) == ([price.product], [price.id])

    def events():
        found = shop.v1.events.list({"types": ["product.*", "price.*"]}).data
        return found and found[0].type == "product.deleted" and found[::-1]

    found = wait_for(events)
    assert found[-1].data.object.name == "A mug"
    assert found[-2].data.previous_attributes.to_dict() == {"nickname": None}
    assert sorted((each.type, each.object_id) for each in found) == sorted(
        [(f"product.{change}", gone.id) for change in ("created", "updated", "deleted")]
        + [("product.created", price.product), ("price.created", price.id), ("price.updated", price.id)]
    )


def test_lists_filter(stack):
    shop = Shop(stack, fresh=True)
    mug = shop.v1.products.create({"name": "A mug", "shippable": True, "type": "good", "url": "https://shop.example/m"})
    song = shop.v1.products.create({"name": "A song", "active": False})
    dollars, euros = new_price(shop, product=mug.id), new_price(shop, product=song.id, currency="eur", active=False)
    for filters in ({"active": True}, {"shippable": True}, {"type": "good"}, {"url": mug.url}, {"ids": [mug.id, "x"]}):
        assert ids(shop.v1.products.list(filters)) == [mug.id], filters
    for filters in ({"active": False}, {"currency": "EUR"}, {"product": song.id}):
        assert ids(shop.v1.prices.list(filters)) == [euros.id], filters
    assert ids(shop.v1.prices.list({"type": "one_time"})) == [euros.id, dollars.id]
    assert ids(shop.v1.prices.list({"type": "recurring"})) == []
    refused(Shop(stack).v1.prices.list, {"product": mug.id})


def test_one_price_at_a_time_has_a_lookup_key(shop):
    key, product = uuid.uuid4().hex, new_price(shop).product
    form = {"currency": "usd", "unit_amount": 500, "product": product, "lookup_key": key}
    answers = at_once(4, lambda _: shop.post_until_admitted("/v1/prices", form))
    assert sorted(each.status_code for each in answers) == [200, 400, 400, 400]
    [first] = shop.v1.prices.list({"lookup_keys": [key, "other"]}).data
    second = new_price(shop, lookup_key=key, transfer_lookup_key=True)
    assert ids(shop.v1.prices.list({"lookup_keys": [key]})) == [second.id]
    assert shop.v1.prices.retrieve(first.id).lookup_key is None
    shop.v1.prices.update(first.id, {"lookup_key": key, "transfer_lookup_key": True})
    assert ids(shop.v1.prices.list({"lookup_keys": [key]})) == [first.id]
    assert new_price(Shop(shop.stack), lookup_key=key).lookup_key == key
