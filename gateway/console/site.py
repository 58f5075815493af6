"""The console's request handler: checks the session, the role and the form's token, audits reads, and dispatches."""

import contextlib
import hmac
from importlib import resources
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from gateway.backoffice.recovery import lost_changes
from gateway.console.backend import Backend
from gateway.console.pages import ROUTES
from gateway.console.passkey_ceremony import PasskeyCeremony, PasskeyMessage
from gateway.console.rendering import render
from gateway.console.request_context import OUTAGES, ConsoleRoute, PageView, Redirection, RequestContext
from gateway.core.clock import real_ms
from gateway.core.errors import Refusal, Unavailable, Uncertain
from gateway.core.http import Request, Response, json_response, read_body, read_fields
from gateway.core.logs import log
from gateway.core.routes import RouteTable
from gateway.core.settings import Settings
from gateway.operators import audit_trail, elevation, sessions
from gateway.storage.changes.copies import copy_changes
from gateway.storage.database import Database
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import read_store_run

NOTICE_LIFETIME_S = 30  # only to outlive a redirect
_STATIC = {"/console.css": "text/css", "/console.js": "text/javascript"}
_SIGNED_OUT_PAGES = {"/sign-in": "sign_in.html", "/enrol": "enrol.html"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ROUTES = RouteTable((each.method, each.path, each) for each in ROUTES)


class Site:
    def __init__(self, settings: Settings, control: Database, stack: contextlib.AsyncExitStack) -> None:
        self._backend = Backend(settings, control, stack)
        self._ceremony = PasskeyCeremony(self._backend)
        self._checked_run = ""  # of the control store
        self._origin = self._backend.section.public_url
        self._is_secure = self._origin.startswith("https:")
        # Browsers share cookies between a host's ports, where several stacks may be.
        self._cookie = "__Host-tillgate" if self._is_secure else f"tillgate-{urlsplit(self._origin).port}"

    async def __call__(self, request: Request) -> Response:
        try:
            response = await self._answer(request)
        except (Refusal, *OUTAGES) as error:
            status, message = _describe_error(error, request)
            if request.path.startswith("/passkey/"):
                response = json_response({"message": message}, status)
            else:
                response = _html(render("signed_out.html", None, problem=message), status)
        response.headers.update(_HEADERS)
        if self._is_secure:
            response.headers["Strict-Transport-Security"] = "max-age=31536000"
        return response

    async def _answer(self, request: Request) -> Response:
        path, backend = request.path, self._backend
        if request.method != "GET":
            if request.headers.get("Origin") != self._origin:
                raise Refusal(None, f"This was not sent from {self._origin}, so nothing was done.", status=403)
            if request.method == "POST" and path in ("/passkey/offer", "/passkey/finish"):
                return await self._passkey(request)
        elif path in _STATIC:
            body = (resources.files(__package__) / "static" / path[1:]).read_bytes()
            return Response(body=body, content_type=_STATIC[path], charset="utf-8")
        elif request.host.startswith("127.0.0.1") and self._origin.startswith("http://localhost"):
            return _redirect(self._origin + request.raw_path)  # passkeys need a host name, not an IP address
        elif path in _SIGNED_OUT_PAGES:
            return _html(render(_SIGNED_OUT_PAGES[path], None))
        elif path == "/favicon.ico":
            return Response(status=204)
        await self._check_for_restore()
        secret = request.cookies.get(self._cookie, "")
        session = (
            secret and secret.isascii() and await sessions.resume(backend.control, backend.signer, secret, real_ms())
        )
        if not session:
            if request.method == "GET":  # at the same URL, so that a colleague's link opens after signing in
                return _html(render("sign_in.html", None), 401)
            raise Refusal(None, "Your session has ended, so nothing was done. Sign in again.", status=401)
        now_ms = backend.signer.now_ms(await backend.control.value("SELECT business_now_ms()"))
        ctx = RequestContext(
            backend, session, await elevation.current_elevation(backend.control, session.digest, real_ms()), now_ms
        )
        try:
            if request.method == "GET":
                return await self._read(request, ctx)
            return await self._act(request, ctx)
        except (Refusal, *OUTAGES) as error:
            status, message = _describe_error(error, request)
            return _html(render("problem.html", ctx, problem=message), status)

    async def _check_for_restore(self) -> None:
        """Runs before authentication, so that nobody uses a right that a restore has brought back."""
        backend = self._backend
        if (run := await read_store_run(backend.control)).id != self._checked_run:
            await detect_restores(
                backend.settings, without=("vault", "books")
            )  # the console's login to the books may not write watermarks
            self._checked_run, run = run.id, await read_store_run(backend.control)
        if run.closed_ms is not None:
            await lost_changes.reapply_if_closed(backend.settings)

    async def _passkey(self, request: Request) -> Response:
        await self._check_for_restore()
        try:
            message = msgspec.json.decode(await read_body(request), type=PasskeyMessage)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Refusal(None, "That is not what the sign-in page sends.") from None
        if request.path == "/passkey/offer":
            return json_response(await self._ceremony.offer(message))
        response = Response(text="{}", content_type="application/json")  # json_response sends no cookies
        self._set_cookie(response, self._cookie, await self._ceremony.finish(message), sessions.LIFETIME_MS // 1_000)
        return response

    async def _read(self, request: Request, ctx: RequestContext) -> Response:
        notice, name = "", f"{self._cookie}-notice"
        with contextlib.suppress(Refusal):
            notice = self._backend.sealer.unseal("notice", request.cookies.get(name, ""), str)
        response = _html(await self._page(ctx, request.raw_path, notice=notice))
        if notice:
            self._set_cookie(response, name, "", 0)
        return response

    async def _page(self, ctx: RequestContext, address: str, **messages: str) -> str:
        route, ctx = await self._authorize(ctx, "GET", address)
        case = ctx.elevation.case if ctx.elevation else None
        subject = ctx.subject or ctx.query.get("term") or route.name
        await elevation.record_read(self._backend.control, ctx.operator, route.name, subject, case, ctx.query)
        view = await route.handler(ctx)
        assert isinstance(view, PageView)
        return render(view.template, ctx, **view.values, **messages)

    async def _act(self, request: Request, ctx: RequestContext) -> Response:
        form = await read_fields(request)
        if not all(isinstance(value, str) and "\0" not in value for value in form.values()):
            raise Refusal(None, "That is not what the form sends.")
        token = self._backend.sealer.seal("form", ctx.session.digest)
        if not hmac.compare_digest(form.get("token", "").encode(), token.encode()):
            raise Refusal(None, "This form is from another session, so nothing was done. Open it again.", status=403)
        back = self._backend.sealer.unseal("back", form["back"], str) if "back" in form else "/"
        route, ctx = await self._authorize(replace(ctx, form=form), request.method, request.raw_path)
        try:
            if route.elevated and ctx.elevation is None:
                raise Refusal(None, "Elevate first, so that you can see what you are acting on.", status=403)
            result = await route.handler(ctx)
        except (Refusal, *OUTAGES) as error:
            status, message = _describe_error(error, request)
            try:  # with the form as it was filled in
                return _html(await self._page(ctx, back, problem=message), status)
            except (Refusal, *OUTAGES):
                return _html(render("problem.html", replace(ctx, path=back), problem=message), status)
        with contextlib.suppress(Unavailable):  # the scheduler then copies it
            await copy_changes(self._backend.settings, self._backend.control, self._backend.stores.shards)
        if isinstance(result, PageView):
            return _html(render(result.template, replace(ctx, path=back), **result.values))
        return self._redirect_after(result, back)

    def _redirect_after(self, redirection: Redirection, back: str) -> Response:
        response = _redirect(redirection.location or back)
        if redirection.notice:
            sealed = self._backend.sealer.seal("notice", redirection.notice)
            self._set_cookie(response, f"{self._cookie}-notice", sealed, NOTICE_LIFETIME_S)
        return response

    async def _authorize(self, ctx: RequestContext, method: str, address: str) -> tuple[ConsoleRoute, RequestContext]:
        (path, _, query), sealer, operator = address.partition("?"), self._backend.sealer, ctx.operator
        route, sealed = _ROUTES.resolve(method, path)
        if not set(route.roles) & set(operator.roles):
            async with self._backend.control.transaction() as connection:
                await audit_trail.record(operator, connection, "console.refused", route.name, {})
            message = f"This needs the {' or '.join(route.roles)} role, which {operator.name} lacks."
            raise Refusal("permission_denied", message, status=403)
        subject = sealer.unseal(route.path, sealed, str) if "{id}" in route.path else ""
        asked = sealer.unseal(f"{route.path}?", query[2:], dict[str, str]) if query.startswith("v=") else {}
        own = ctx.url(route.path, subject, **asked)  # not as it came, with whatever else somebody put in it
        return route, replace(ctx, path=own, subject=subject, query=asked)

    def _set_cookie(self, response: Response, name: str, value: str, lifetime_s: int) -> None:
        response.set_cookie(name, value, max_age=lifetime_s, secure=self._is_secure, httponly=True, samesite="Lax")


def _describe_error(error: Exception, request: Request) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    log.warning("unavailable", cause=error)
    if request.method == "GET":
        return 503, f"A store that this page needs is not answering. Try again in a moment. ({error})"
    done = (
        "This may or may not have been done. Look before you repeat it" if isinstance(error, Uncertain) else "Try again"
    )
    return 503, f"A store is not answering. {done}. ({error})"


def _html(text: str, status: int = 200) -> Response:
    return Response(text=text, status=status, content_type="text/html")


def _redirect(location: str) -> Response:
    return Response(status=303, headers={"Location": location})
