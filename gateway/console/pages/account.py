"""An operator's own passkeys, elevation and signing out."""

from gateway.console.request_context import ANYONE, ConsoleRoute, PageView, Redirection, RequestContext
from gateway.core.clock import parse_duration_ms, real_ms
from gateway.operators import elevation, passkeys, sessions


async def show_account(visit: RequestContext) -> PageView:
    return PageView(
        "account.html", {"passkeys": await passkeys.list_passkeys(visit.backend.control, visit.operator.name)}
    )


async def revoke(visit: RequestContext) -> Redirection:
    await passkeys.revoke(visit.backend.control, visit.operator, visit.subject)
    return Redirection("That passkey no longer works.")


async def elevate(visit: RequestContext) -> Redirection:
    span_ms = parse_duration_ms(visit.field("for")) if visit.field("for") else elevation.DEFAULT_MS
    holder = visit.session.digest
    await elevation.elevate(visit.backend.control, visit.operator, holder, visit.field("case"), span_ms, real_ms())
    return Redirection()


async def mask(visit: RequestContext) -> Redirection:
    await elevation.end(visit.backend.control, visit.operator, visit.session.digest)
    return Redirection()


async def sign_out(visit: RequestContext) -> Redirection:
    await sessions.end(visit.backend.control, visit.session)
    return Redirection(location="/sign-in")


ROUTES = [
    ConsoleRoute("GET", "/account", "own_account", ANYONE, show_account),
    ConsoleRoute("POST", "/account/{id}/revoke", "revoke_passkey", ANYONE, revoke),
    ConsoleRoute("POST", "/elevate", "elevate", ANYONE, elevate),
    ConsoleRoute("POST", "/mask", "mask", ANYONE, mask),
    ConsoleRoute("POST", "/sign-out", "sign_out", ANYONE, sign_out),
]
