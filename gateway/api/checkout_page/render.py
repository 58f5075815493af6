"""Renders the page. Its style and script are inline, so that it arrives whole or not at all."""

from base64 import b64encode
from hashlib import sha256
from importlib import resources
from urllib.parse import urlsplit

import jinja2
import msgspec

from gateway.api.checkout_page.fields import fields_asked
from gateway.api.checkout_page.keys import page_key
from gateway.api.checkout_page.localization import display_amount, list_countries
from gateway.api.checkout_page.views import PageState, attempt_of
from gateway.api.notices import PRIVATE_HEADERS
from gateway.core.http import Response
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.hosted_checkout import HostedCheckout
from gateway.wire.method_options import card_usage
from gateway.wire.render import method_types

_STYLE, _SCRIPT, _FINAL_SCRIPT = (
    (resources.files(__package__) / "templates" / name).read_text("utf-8")
    for name in ("page.css", "form.js", "final.js")
)


class PageRenderer:
    def __init__(self, secrets: ClientSecrets, api_url: str, cde_url: str, *, livemode: bool) -> None:
        self._secrets = secrets
        tillgate_js = f"{cde_url}/v1/tillgate.js"
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["amount"] = display_amount
        templates.globals |= {"style": _STYLE, "livemode": livemode, "tillgate_js": tillgate_js}
        templates.globals["countries"] = list_countries()
        self._form = templates.get_template("form.html", globals={"script": _SCRIPT})
        self._final = templates.get_template("final.html", globals={"script": _FINAL_SCRIPT})
        common = f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {_hash_source(_STYLE)}"
        self._final_policy = f"{common}; script-src {_hash_source(_FINAL_SCRIPT)}"
        self._form_policy = (
            f"{common}; script-src {_hash_source(_SCRIPT)} {tillgate_js}; frame-src {_origin(cde_url)}; "
            f"connect-src 'self' {_origin(api_url)}; img-src {_origin(api_url)}"
        )

    def page(self, checkout: HostedCheckout, state: PageState, merchant_name: str, token: str) -> Response:
        intent = checkout.payment.intent
        values = {"checkout": checkout, "intent": intent, "state": state, "merchant": merchant_name}
        if state.view.is_final:
            return _html(self._final.render(values), self._final_policy)
        attempt = attempt_of(checkout)
        html = self._form.render(
            values,
            token=token,
            options=checkout.session.options,
            asked=fields_asked(checkout),
            methods=method_types(intent),
            saves_card=card_usage(intent) is not None,
            entered=(attempt and attempt.billing_details) or {},  # so that a return from the bank loses no typing
            state_json=msgspec.json.encode(state).decode(),
            key=page_key(self._secrets, intent),
            client_secret=self._secrets.secret_for(intent.id),
        )
        has_images = any(item.image for item in checkout.items)
        return _html(html, f"{self._form_policy} https:" if has_images else self._form_policy)


def _html(html: str, policy: str) -> Response:
    return Response(text=html, content_type="text/html", headers=PRIVATE_HEADERS | {"Content-Security-Policy": policy})


def _hash_source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"
