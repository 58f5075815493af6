"""The compiled parameter readers against a model in plain Python, on every schema of the API."""

import random
from functools import partial

import msgspec
import pytest
from msgspec import UNSET, inspect

from gateway.core.errors import Refusal
from gateway.core.params import parse_params
from gateway.wire import balance_shapes, params, payouts, webhook_params
from hotpath.params import attributes_set
from tests.hotpath import params_model

SCHEMAS = {
    name: each
    for module in (params, balance_shapes, payouts, webhook_params)
    for name, each in vars(module).items()
    if isinstance(each, type) and issubclass(each, params.Params) and each.__struct_fields__
}
ODD = [
    *(None, "", True, False, 0, -1, 1.0, 10**18, 10**18 + 1, -(10**30), "-", "-0", "+1", " 1", "1\n", "1_0", "\u0661"),
    *("9" * 18, "9" * 19, "-" + "9" * 18, "TRUE", "fAlse", "yes", "a\0", "\U0001f600", "x" * 5_001, "javascript://a"),
    *([], [""], [[]], ["card"] * 21, ["card"] * 251, {}, {"": "a"}, {"a": {}}, {"1": "upi", "01": "card", "-1": "upi"}),
]


def sample(rng, info):
    """Mostly what the type takes, at the edge of its limits."""
    if rng.random() < 0.06:
        return rng.choice(ODD)
    match info:
        case inspect.StructType():
            return sample_fields(rng, info)
        case inspect.UnionType():
            return sample(rng, rng.choice(info.types))
        case inspect.StrType(pattern=None):
            return rng.choice(["a", "b c", "7", "é" * ((info.max_length or 5_000) + (rng.random() < 0.2))])
        case inspect.StrType():
            return rng.choice(["ACCOUNT123", "https://shop.example/done"])
        case inspect.IntType():
            return rng.choice([str, int])(rng.choice([info.ge or 0, info.le or 9]) + rng.randint(-1, 1))
        case inspect.BoolType():
            return rng.choice(["true", "False", True, False])
        case inspect.LiteralType():
            return rng.choice(info.values)
        case inspect.VarTupleType():
            items = {str(index): sample(rng, info.item_type) for index in rng.sample(range(12), rng.randrange(4))}
            return rng.choice([items, list(items.values())])
        case inspect.DictType():
            return {str(sample(rng, info.key_type)): sample(rng, info.value_type) for _ in range(rng.randrange(4))}
        case inspect.AnyType():
            return rng.choice(["a", "true", 7, [{"a": "b"}], {"a": {"0": False}}])
    return rng.choice([None, ""])


def sample_fields(rng, info):
    fields = rng.sample(info.fields, len(info.fields))
    sent = {f.encode_name: sample(rng, f.type) for f in fields if rng.random() < (0.95 if f.required else 0.3)}
    return sent | {"unheard_of": "1"} if rng.random() < 0.03 else sent


def outcome(read):
    """As JSON, which is what an idempotency key's fingerprint covers, and as `repr`, which shows the types."""
    try:
        parsed = read()
    except Refusal as refusal:
        return "refused", refusal.status, refusal.envelope()
    return "read", repr(parsed), msgspec.json.encode(parsed)


@pytest.mark.parametrize("name", SCHEMAS)
def test_any_fields_give_the_models_struct_or_its_refusal(name):
    rng, info, kinds = random.Random(name), inspect.type_info(SCHEMAS[name]), set()
    for _ in range(400):
        fields = sample_fields(rng, info)
        ours = outcome(partial(parse_params, fields, SCHEMAS[name]))
        assert ours == outcome(partial(params_model.read, info, fields)), fields
        kinds.add(ours[0])
    assert kinds == {"read", "refused"}


def test_attributes_that_are_absent_or_unset_are_left_out_and_none_is_kept():
    sent = params.CustomerUpdate(name="A", email=None)
    assert attributes_set(sent, ("email", "phone", "amount", "name"), UNSET) == {"email": None, "name": "A"}
