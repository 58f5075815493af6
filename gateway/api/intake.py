"""What a merchant request must pass before anything is done: its key's rights, and its parameters."""

from typing import Any

from gateway.api.endpoints import Endpoint
from gateway.core.errors import Refusal, no_such
from gateway.core.http import Request, decode_fields
from gateway.core.params import parse_params
from gateway.merchants.credentials import Credential
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.customers import CARDS_GO_TO_THE_CDE
from gateway.wire import params as wire
from gateway.wire.shapes import PREFIXES
from hotpath import holds_card_number

_ACCOUNT, _CONTEXT = "Stripe-Account", "Stripe-Context"
_SUSPECT_FIELDS = wire.UNHONOURED | {"card", "payment_method_data"}


def authorize(endpoint: Endpoint, request: Request, credential: Credential) -> None:
    if credential.kind != "secret":
        if endpoint.browser is None:
            message = "A publishable key can only confirm an intent, with its client_secret. Use a secret key."
            raise Refusal("secret_key_required", message, status=401)
    elif credential.scopes is not None:
        credential.require(endpoint.resource, write=endpoint.method != "GET")
    if _ACCOUNT in request.headers or _CONTEXT in request.headers:
        header = _ACCOUNT if _ACCOUNT in request.headers else _CONTEXT
        message = f"{header} is not supported: a key acts for its own merchant, and money goes nowhere else."
        raise Refusal("parameter_unsupported", message, param=header)


def read_params(endpoint: Endpoint, request: Request, body: bytes, path_id: str, browser: bool) -> wire.Expanding:
    fields, schema = decode_fields(request, body), wire.BrowserConfirm if browser else endpoint.params
    if not _SUSPECT_FIELDS.isdisjoint(fields) or holds_card_number(fields):
        _refuse_card_fields(fields)
        refuse_card_numbers(fields)
        _refuse_unhonoured(fields, schema)
    params = parse_params(fields, schema)
    if path_id and not endpoint.is_list and not path_id.startswith(PREFIXES[endpoint.kind]):
        raise no_such(endpoint.kind, path_id)
    return params


def check_browser(params: wire.BrowserConfirm, intent_id: str, secrets: ClientSecrets) -> None:
    if secrets.owner_of(params.client_secret) != intent_id:
        message = "The client_secret is not this intent's."
        raise Refusal("payment_intent_invalid_parameter", message, param="client_secret")
    if params.expand:
        raise Refusal("secret_key_required", "Only a secret key can expand.", param="expand")


def refuse_card_numbers(fields: dict[str, Any]) -> None:
    if holds_card_number(fields):
        name = next(name for name, value in fields.items() if holds_card_number([name, value]))
        message = (
            f"{name} holds what looks like a card number, which cannot be stored here. "
            "If it is a reference of your own, put a letter directly before its digits."
        )
        raise Refusal("card_data_refused", message, param=name)


def _refuse_card_fields(fields: dict[str, Any]) -> None:
    inline = fields.get("payment_method_data")
    if "card" in fields or (isinstance(inline, dict) and "card" in inline):
        param = "card" if "card" in fields else "payment_method_data[card]"
        raise Refusal("card_data_refused", CARDS_GO_TO_THE_CDE, param=param)


def _refuse_unhonoured(fields: dict[str, Any], schema: type[wire.Expanding]) -> None:
    if names := wire.UNHONOURED.intersection(fields).difference(schema.__struct_fields__):
        name = min(names)
        message = f"{name} is not supported. It would change where or how money moves, which Tillgate cannot honour."
        raise Refusal("parameter_unsupported", message, param=name)
