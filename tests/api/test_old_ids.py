"""Which ids in a request are looked up as an import's."""

from msgspec import inspect

from gateway.api import endpoints  # noqa: F401 - which loads every request's parameters
from gateway.api.old_ids import ID_PARAMS, old_ids_in
from gateway.core.ids import id_at
from gateway.wire.params import Params, PaymentCreate


def test_our_own_ids_and_the_test_cards_need_no_look_up():
    for method in (id_at("pm_", 1, 3), "pm_card_visa", "", "pm_\0", "pm_a b"):
        params = PaymentCreate(amount=1, currency="usd", customer=id_at("cus_", 1, 3), payment_method=method)
        assert old_ids_in(params, id_at("pi_", 1, 3), 3) == []
    alike = id_at("pm_", 1, 4)
    assert old_ids_in(PaymentCreate(amount=1, currency="usd", payment_method=alike), "cus_1", 3) == ["cus_1", alike]


def test_every_parameter_that_holds_such_an_id_is_searched():
    def schemas(base):
        return {base}.union(*map(schemas, base.__subclasses__()))

    def holds_id(kind):
        if isinstance(kind, inspect.StructType):
            return any(each.name in ID_PARAMS or holds_id(each.type) for each in kind.fields)
        inner = [*getattr(kind, "types", ()), getattr(kind, "type", None), getattr(kind, "item_type", None)]
        return any(map(holds_id, filter(None, inner)))

    fields = [each for schema in schemas(Params) for each in inspect.type_info(schema).fields]
    holders = {each.name for each in fields if holds_id(each.type)}
    named = {each.name for each in fields if each.name.endswith(("customer", "payment_method"))}
    assert "invoice_settings" in holders
    assert holders | named <= ID_PARAMS
