"""An operator's own passkeys, elevation and signing out."""

from gateway.console.request_context import ANYONE, ConsoleRoute, PageView, Redirection, RequestContext
from gateway.core.clock import parse_duration_ms, real_ms
from gateway.operators import elevation, passkeys, sessions


async def show_account(ctx: RequestContext) -> PageView:
    return PageView("account.html", {"passkeys": await passkeys.list_passkeys(ctx.backend.control, ctx.operator.name)})


async def revoke(ctx: RequestContext) -> Redirection:
    await passkeys.revoke(ctx.backend.control, ctx.operator, ctx.subject)
    return Redirection("That passkey no longer works.")


async def elevate(ctx: RequestContext) -> Redirection:
    span_ms = parse_duration_ms(ctx.field("for")) if ctx.field("for") else elevation.DEFAULT_MS
    holder = ctx.session.digest
    await elevation.elevate(ctx.backend.control, ctx.operator, holder, ctx.field("case"), span_ms, real_ms())
    return Redirection()


async def mask(ctx: RequestContext) -> Redirection:
    await elevation.end(ctx.backend.control, ctx.operator, ctx.session.digest)
    return Redirection()


async def sign_out(ctx: RequestContext) -> Redirection:
    await sessions.end(ctx.backend.control, ctx.session)
    return Redirection(location="/sign-in")


ROUTES = [
    ConsoleRoute("GET", "/account", "own_account", ANYONE, show_account),
    ConsoleRoute("POST", "/account/{id}/revoke", "revoke_passkey", ANYONE, revoke),
    ConsoleRoute("POST", "/elevate", "elevate", ANYONE, elevate),
    ConsoleRoute("POST", "/mask", "mask", ANYONE, mask),
    ConsoleRoute("POST", "/sign-out", "sign_out", ANYONE, sign_out),
]
