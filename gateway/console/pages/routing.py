"""Routing policies, and draining a provider."""

import difflib
from functools import partial

import msgspec
import orjson

from gateway.console.pages.proposals import redirect_to_proposal
from gateway.console.request_context import PAGE_ROWS, ConsoleRoute, PageView, Redirection, RequestContext
from gateway.core.errors import UsageError
from gateway.operators.operator import OperatorRole
from gateway.payments.routing import registry
from gateway.payments.routing.policy import PolicyVersion
from gateway.payments.routing.policy_file import read_policy
from gateway.payments.routing.yaml_tree import PolicyError

_ROLES = (OperatorRole.ROUTING,)


def _text(version: PolicyVersion) -> str:
    return msgspec.yaml.encode(orjson.loads(version.body)).decode()


async def show_routing(ctx: RequestContext) -> PageView:
    providers = ctx.backend.providers
    async with ctx.backend.control.transaction() as connection:
        now, stored = await registry.read_active(connection, providers), await registry.list_policies(connection)
    rails = {name: each.capabilities.rail for name, each in providers.items()} | dict.fromkeys(
        now.drained - providers.keys(), ""
    )
    return PageView("routing.html", {"now": now, "rails": rails, "stored": stored[::-1][:PAGE_ROWS]})


async def show_policy(ctx: RequestContext) -> PageView:
    async with ctx.backend.control.transaction() as connection:
        active = (await registry.read_active(connection, ctx.backend.providers)).version
        version = await registry.find(connection, ctx.subject)
    changes = list(difflib.unified_diff(_text(active).splitlines(), _text(version).splitlines(), lineterm=""))[2:]
    # Weights and prices are settings. Only a policy that names merchants holds anything to mask.
    readable = ctx.elevation is not None or not any("acct_" in each.body for each in (active, version))
    values = {"version": version, "is_active": version.id == active.id, "readable": readable}
    return PageView("policy.html", values | {"text": _text(version), "changes": changes})


async def propose(ctx: RequestContext) -> Redirection:
    backend = ctx.backend
    try:
        version = read_policy(ctx.form.get("policy", "").encode(), backend.providers)
    except PolicyError as error:
        raise UsageError(str(error)) from None
    made = registry.propose(backend.control, ctx.operator, version, backend.providers, ctx.field("reason"))
    return redirect_to_proposal(ctx, await made)


async def set_drained(ctx: RequestContext, *, drained: bool) -> Redirection:
    backend, provider = ctx.backend, ctx.subject
    await registry.set_drained(backend.control, ctx.operator, provider, ctx.field("reason"), drained=drained)
    return Redirection(f"{provider} is {'drained' if drained else 'in service'}, on every worker within five seconds.")


ROUTES = [
    ConsoleRoute("GET", "/routing", "routing", _ROLES, show_routing),
    ConsoleRoute("POST", "/routing", "propose_policy", _ROLES, propose),
    ConsoleRoute("GET", "/routing/{id}", "policy", _ROLES, show_policy),
    ConsoleRoute("POST", "/routing/{id}/drain", "drain", _ROLES, partial(set_drained, drained=True)),
    ConsoleRoute("POST", "/routing/{id}/undrain", "undrain", _ROLES, partial(set_drained, drained=False)),
]
