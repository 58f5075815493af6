"""Describes the endpoint table as an OpenAPI 3.1 document."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any

import orjson

from gateway.api.endpoints import ApiEndpoint
from gateway.api.openapi_schemas import (
    Schema,
    answer_schemas,
    any_of,
    list_of,
    name_of,
    ref,
    request_schemas,
    retrieved,
)
from gateway.core.http import BODY_TIMEOUT_S, MAX_BODY_BYTES, Request, Response, json_response
from gateway.payments.idempotency import MAX_KEY_CHARS
from gateway.wire.params import BrowserConfirm
from gateway.wire.shapes import EmptyList

_ABOUT = (
    "The merchant API, in Stripe's v1 wire format. A body is a form or JSON. A form or a query nests with brackets, "
    "as in `shipping[address][city]=Pune` and `expand[]=customer`, and has an empty value where JSON has null. "
    "Card numbers are refused here: they go to the card data environment, which has an address of its own."
)
_FROM_A_BROWSER = (
    "A browser may call this with the publishable key and the intent's `client_secret`. "
    "It can then give only the payment method, `return_url`, and a `receipt_email` or `shipping` that the server has "
    "not set. It gets a reduced answer."
)
_ERRORS = {
    400: "A parameter is wrong, the object's state forbids this, or the idempotency key was used for another request.",
    401: "The key is missing, unknown, expired or of the wrong kind.",
    402: "The provider declined.",
    403: "The key lacks the scope.",
    404: "This merchant has no such object.",
    408: f"The body did not arrive within {BODY_TIMEOUT_S} s.",
    409: "The first request with this idempotency key is still running. Repeat this one.",
    413: f"The body is larger than {MAX_BODY_BYTES} bytes.",
    415: "The body is compressed, or is neither a form nor JSON.",
    429: "Nothing was done. Repeat the request after a pause.",
    500: "A fault in Tillgate. The request may have been carried out.",
    503: "The request may have been carried out. Repeat it with the same idempotency key.",
}
_HEADERS = {
    "Request-Id": "Names this request in the operator's log.",
    "Idempotent-Replayed": "`true` if this is the answer to an earlier request with the same key.",
    "Original-Request": "The id of that earlier request.",
    "Stripe-Should-Retry": "`true` or `false`, where the status alone would mislead.",
}
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat of the request with the same key gets the first answer, and does nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_CHARS},
}
_BRACKETS = {"style": "deepObject", "explode": True}


def serving_document(table: Sequence[ApiEndpoint]) -> Callable[[Request, str], Awaitable[Response]]:
    encoded = cache(lambda: orjson.dumps(document(table)))

    async def serve(_request: Request, _id: str) -> Response:
        return json_response(encoded())

    return serve


def document(table: Sequence[ApiEndpoint]) -> dict[str, Any]:
    table = [endpoint for endpoint in table if endpoint.offered]
    schemas = request_schemas([BrowserConfirm, *(endpoint.params for endpoint in table)])
    schemas |= answer_schemas(endpoint.shape for endpoint in table if endpoint.shape)
    listed = {endpoint.kind for endpoint in table if endpoint.is_list and endpoint.shape is not EmptyList}
    schemas |= {f"{name_of(kind)}List": list_of(kind) for kind in listed}
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in table:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    for name in {e.params for e in table} - {e.params for e in table if e.method == "POST"}:
        del schemas[f"{name.__name__}Params"]  # spelled out as query parameters
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tillgate", "version": "v1", "description": _ABOUT},
        "servers": [{"url": "/", "description": "The installation that served this document"}],
        "security": [{"bearer": []}, {"basic": []}],
        "paths": paths,
        "webhooks": {"event": {"post": _delivery()}},
        "components": {
            "schemas": dict(sorted(schemas.items())),
            "parameters": {"Id": _ID, "IdempotencyKey": _IDEMPOTENCY_KEY},
            "headers": {name: {"description": text, "schema": {"type": "string"}} for name, text in _HEADERS.items()},
            "responses": {f"Error{status}": _response(text, ref("Error")) for status, text in _ERRORS.items()},
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer", "description": "The secret key."},
                "basic": {"type": "http", "scheme": "basic", "description": "The key as the user, with no password."},
            },
        },
    }


def _operation(endpoint: ApiEndpoint, schemas: dict[str, Schema]) -> dict[str, Any]:
    params = f"{endpoint.params.__name__}Params"
    parameters = [{"$ref": "#/components/parameters/Id"}] if "{id}" in endpoint.path else []
    errors = {str(status): {"$ref": f"#/components/responses/Error{status}"} for status in _error_statuses(endpoint)}
    words = endpoint.path.removeprefix("/v1/").replace("{id}", "id").replace("/", "_")
    operation: dict[str, Any] = {
        "operationId": endpoint.method.lower() + name_of(words),
        "summary": endpoint.summary,
        "tags": [endpoint.resource],
        "parameters": parameters,
        "responses": {"200": _response("Done.", _answer(endpoint)), **errors},
    }
    if endpoint.method != "GET":
        parameters.append({"$ref": "#/components/parameters/IdempotencyKey"})
    if endpoint.method != "POST":
        parameters += _query(schemas[params], schemas)
    elif endpoint.browser is None:
        operation["requestBody"] = _body([params], schemas)
    else:
        operation |= {"requestBody": _body([params, "BrowserConfirmParams"], schemas), "description": _FROM_A_BROWSER}
    return operation


def _query(params: Schema, schemas: dict[str, Schema]) -> list[dict[str, Any]]:
    parameters = []
    for name, field in params["properties"].items():
        # In a query, null is a parameter that is left out.
        options = [option for option in field.get("anyOf", [field]) if option.get("type") != "null"]
        options = [schemas[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in options]
        kinds = {option.get("type") for option in options}
        parameter = {"name": f"{name}[]" if "array" in kinds else name, "in": "query", "schema": any_of(*options)}
        parameter |= {"required": name in params["required"], **(_BRACKETS if "object" in kinds else {})}
        parameters.append(parameter | ({"description": field["description"]} if "description" in field else {}))
    return parameters


def _body(names: list[str], schemas: dict[str, Schema]) -> dict[str, Any]:
    schema = any_of(*map(ref, names))
    fields = {field: value for name in names for field, value in schemas[name]["properties"].items()}
    encoding = {field: _BRACKETS for field, value in fields.items() if _is_nested(value)}
    return {
        "required": all(schemas[name]["required"] for name in names),
        "content": {
            "application/x-www-form-urlencoded": {"schema": schema, "encoding": encoding},
            "application/json": {"schema": schema},
        },
    }


def _is_nested(field: Schema) -> bool:
    return any("$ref" in each or each.get("type") in ("object", "array") for each in field.get("anyOf", [field]))


def _answer(endpoint: ApiEndpoint) -> Schema:
    name = name_of(endpoint.kind)
    if endpoint.is_list:
        return ref("EmptyList" if endpoint.shape is EmptyList else f"{name}List")
    if endpoint.method == "DELETE":
        return ref(f"Deleted{name}")
    if endpoint.browser and endpoint.shape:
        return ref(endpoint.shape.__name__)
    if endpoint.method == "GET":
        return any_of(*retrieved(endpoint.kind))
    return any_of(ref(name), ref(f"Browser{name}")) if endpoint.browser else ref(name)


def _error_statuses(endpoint: ApiEndpoint) -> list[int]:
    never = set() if "{id}" in endpoint.path else {404}
    if endpoint.method != "POST":
        never |= {402, 408, 413, 415}
    if endpoint.method == "GET":
        never.add(409)
    if endpoint.kind not in ("payment_intent", "setup_intent", "charge", "refund", "dispute", "payment_method"):
        never.add(402)
    return [status for status in _ERRORS if status not in never]


def _response(description: str, schema: Schema) -> dict[str, Any]:
    headers = {name: {"$ref": f"#/components/headers/{name}"} for name in _HEADERS}
    return {"description": description, "headers": headers, "content": {"application/json": {"schema": schema}}}


def _delivery() -> dict[str, Any]:
    about = "`t=UNIX,v1=HEX`: the HMAC-SHA256 of `t.body` under the endpoint's secret, once for each secret in use."
    signature = {"name": "Stripe-Signature", "in": "header", "required": True, "description": about}
    return {
        "summary": "An event, delivered at least once and in any order",
        "security": [],
        "parameters": [signature | {"schema": {"type": "string"}}],
        "requestBody": {"required": True, "content": {"application/json": {"schema": ref("Event")}}},
        "responses": {"2XX": {"description": "Received. After any other answer it is sent again."}},
    }
