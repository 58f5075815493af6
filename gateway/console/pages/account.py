"""An operator's own passkeys, elevation and signing out."""

from gateway.console.request_context import ANYONE, Done, Route, View, Visit
from gateway.core.clock import parse_duration_ms, real_ms
from gateway.operators import elevation, passkeys, sessions


async def own(visit: Visit) -> View:
    return View("account.html", {"passkeys": await passkeys.in_use(visit.backend.control, visit.operator.name)})


async def revoke(visit: Visit) -> Done:
    await passkeys.revoke(visit.backend.control, visit.operator, visit.subject)
    return Done("That passkey no longer works.")


async def elevate(visit: Visit) -> Done:
    span_ms = parse_duration_ms(visit.field("for")) if visit.field("for") else elevation.USUAL_MS
    holder = visit.session.digest
    await elevation.elevate(visit.backend.control, visit.operator, holder, visit.field("case"), span_ms, real_ms())
    return Done()


async def mask(visit: Visit) -> Done:
    await elevation.end(visit.backend.control, visit.operator, visit.session.digest)
    return Done()


async def sign_out(visit: Visit) -> Done:
    await sessions.end(visit.backend.control, visit.session)
    return Done(location="/sign-in")


ROUTES = [
    Route("GET", "/account", "own_account", ANYONE, own),
    Route("POST", "/account/{id}/revoke", "revoke_passkey", ANYONE, revoke),
    Route("POST", "/elevate", "elevate", ANYONE, elevate),
    Route("POST", "/mask", "mask", ANYONE, mask),
    Route("POST", "/sign-out", "sign_out", ANYONE, sign_out),
]
