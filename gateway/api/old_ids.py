"""Replaces the old ids of imported customers and cards in a request, so that no handler ever meets one."""

from collections.abc import Mapping
from functools import cache
from typing import TypeVar

from msgspec.structs import replace

from gateway.payments.imports.old_ids import is_old_id
from gateway.wire.params import Params

P = TypeVar("P", bound=Params)

# Every parameter that may name a customer or a payment method, or hold one that does.
ID_PARAMS = frozenset(
    {"customer", "payment_method", "invoice_settings", "default_payment_method", "starting_after", "ending_before"}
)


@cache
def _id_params_of(schema: type[Params]) -> tuple[str, ...]:
    return tuple(ID_PARAMS.intersection(schema.__struct_fields__))


def old_ids_in(params: Params, path_id: str, shard: int) -> list[str]:
    """Our own ids are known by their form, so a request that has only those needs no look-up."""
    found = [path_id] if path_id and is_old_id(path_id, shard) else []
    for name in _id_params_of(type(params)):
        if value := getattr(params, name):
            if not isinstance(value, str):
                found += old_ids_in(value, "", shard)
            elif is_old_id(value, shard):
                found.append(value)
    return found


def with_new_ids(params: P, new_ids: Mapping[str, str]) -> P:
    given = {name: value for name in _id_params_of(type(params)) if (value := getattr(params, name))}
    changes = {
        name: new_ids.get(value, value) if isinstance(value, str) else with_new_ids(value, new_ids)
        for name, value in given.items()
    }
    return replace(params, **changes)
