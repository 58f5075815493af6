"""Checks a merchant's request before it runs: its API key's rights, and its parameters."""

from typing import Any

from adapters.card_import import OLD_METHOD_PREFIXES
from gateway.api.card_numbers import Lookalikes, refuse_card_numbers
from gateway.api.endpoints import ApiEndpoint
from gateway.core.errors import Refusal, no_such
from gateway.core.http import Request, decode_fields
from gateway.core.params import parse_params
from gateway.merchants.credentials import Credential
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.customers import CARDS_GO_TO_THE_CDE
from gateway.wire import params as wire
from gateway.wire.checkout_params import MOVES_MONEY, explain_unknown
from gateway.wire.shapes import PREFIXES
from hotpath import holds_card_number

_ACCOUNT, _CONTEXT = "Stripe-Account", "Stripe-Context"
_SUSPECT_FIELDS = wire.UNHONOURED | {"card", "payment_method_data"}
_PATH_PREFIXES: dict[str, str | tuple[str, ...]] = {**PREFIXES, "payment_method": OLD_METHOD_PREFIXES}
_CARD_EDITS = frozenset(wire.CardUpdate.__struct_fields__)
_NOTHING = (None, "", "0", "false", "False", False)
_CURSORS = frozenset({"starting_after", "ending_before"})  # empty, they ask for the first page


def authorize(endpoint: ApiEndpoint, request: Request, credential: Credential, path_id: str) -> None:
    if credential.kind != "secret":
        if endpoint.browser is None:
            message = "A publishable key can only confirm an intent or read its /status. Use a secret key."
            raise Refusal("secret_key_required", message, status=401)
        credential.require_intent(path_id)
    elif credential.scopes is not None:
        credential.require(endpoint.resource, write=endpoint.method != "GET")
        if endpoint.scope and endpoint.kind in PREFIXES:
            credential.require(f"{endpoint.kind}s", write=False)
    if _ACCOUNT in request.headers or _CONTEXT in request.headers:
        for header in (_ACCOUNT, _CONTEXT):
            if request.headers.get(header, "") not in ("", credential.merchant):
                message = f"{header} can name only {credential.merchant}: a key acts for its own merchant and no other."
                raise Refusal("parameter_unsupported", message, param=header)


def read_params(
    endpoint: ApiEndpoint, request: Request, body: bytes, path_id: str, browser: bool
) -> tuple[wire.Expanding, Lookalikes]:
    if endpoint.params is wire.Unread:
        return wire.Unread(), ()
    fields = decode_fields(request, body)
    schema = wire.BrowserConfirm if browser and endpoint.method == "POST" else endpoint.params
    lookalikes: Lookalikes = ()
    if not _SUSPECT_FIELDS.isdisjoint(fields):
        _refuse_card_fields(fields, schema)
        _drop_or_refuse_unhonoured(fields, schema, is_filter=endpoint.method == "GET")
    if holds_card_number(fields):
        lookalikes = refuse_card_numbers(fields)
    try:
        params = parse_params(fields, schema)
    except Refusal as refusal:
        raise explain_unknown(refusal) from None
    if endpoint.method == "GET":
        for name in sorted(fields.keys() - _CURSORS):
            _refuse_blank(name, fields[name])
    if path_id and not endpoint.is_list and not path_id.startswith(_PATH_PREFIXES[endpoint.id_kind or endpoint.kind]):
        raise no_such(endpoint.id_kind or endpoint.kind, path_id)
    return params, lookalikes


def check_browser(params: wire.BrowserConfirm | wire.StatusRead, intent_id: str, secrets: ClientSecrets) -> None:
    if secrets.owner_of(params.client_secret) != intent_id:
        message = "The client_secret is not this intent's."
        raise Refusal("payment_intent_invalid_parameter", message, param="client_secret")
    if params.expand:
        raise Refusal("secret_key_required", "To expand, retrieve the intent with a secret key.", param="expand")


def _refuse_blank(param: str, value: object) -> None:
    """An empty filter is probably a shop's bug, and must not list every buyer's objects."""
    if value in (None, [], {}) or (isinstance(value, str) and not value.strip()):
        message = f"{param} is empty. Give it a value, or leave it out to list without this filter."
        raise Refusal("parameter_invalid_empty", message, param=param)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_blank(f"{param}[{key}]", item)


def _refuse_card_fields(fields: dict[str, Any], schema: type[wire.Expanding]) -> None:
    card, inline = fields.get("card"), fields.get("payment_method_data")
    is_edit = schema is wire.CardMethodUpdate and isinstance(card, dict) and card.keys() <= _CARD_EDITS
    if "card" in fields and not is_edit:
        raise Refusal("card_data_refused", CARDS_GO_TO_THE_CDE, param="card")
    if isinstance(inline, dict) and "card" in inline:
        raise Refusal("card_data_refused", CARDS_GO_TO_THE_CDE, param="payment_method_data[card]")


def _drop_or_refuse_unhonoured(fields: dict[str, Any], schema: type[wire.Expanding], *, is_filter: bool) -> None:
    """Plug-ins send some of these always, as `reverse_transfer=false` or `application_fee_amount=0`."""
    for name in sorted(wire.UNHONOURED.intersection(fields).difference(schema.__struct_fields__)):
        if fields.pop(name) not in _NOTHING or is_filter:
            raise wire.unsupported(name, MOVES_MONEY)
