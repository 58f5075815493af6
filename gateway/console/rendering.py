"""Renders the templates. Every amount, identifier and piece of free text reaches a page through a masking filter."""

import re
from collections.abc import Callable
from typing import Any

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup

from gateway.books.payouts.screening.holds import describe_grounds
from gateway.console.pages import MENU
from gateway.console.request_context import RequestContext, StoreDown
from gateway.core.clock import iso, real_ms
from gateway.core.ids import created_ms
from gateway.core.money import EXPONENTS, decimal_text
from gateway.operators import masking

_UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1_000))
_HIDDEN = Markup('<span class="hidden" title="Masked">{}</span>')


def render(template: str, ctx: RequestContext | None, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render({"notice": "", "problem": "", "ctx": ctx} | values)


def _is_elevated(context: Context) -> bool:
    return bool(context["ctx"] and context["ctx"].elevation)


def _escape_unprintable(text: object) -> str:
    """Characters that are invisible, or turn the text around, could make one name pass for another."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in str(text))


def _masked_by(mask: Callable[[str], str], shown: str) -> Callable[[Context, object], str]:
    @jinja2.pass_context
    def show(context: Context, value: object) -> str:
        if value is None or value == "":
            return ""
        return Markup(shown).format(
            _escape_unprintable(value) if _is_elevated(context) else mask(_escape_unprintable(value))
        )

    return show


@jinja2.pass_context
def _theirs(context: Context, value: object) -> str:
    if value is None or value == "":
        return ""
    return (
        Markup("<bdi>{}</bdi>").format(_escape_unprintable(value))
        if _is_elevated(context)
        else _HIDDEN.format(masking.HIDDEN)
    )


@jinja2.pass_context
def _money(context: Context, amount: int, currency: str) -> str:
    if not _is_elevated(context):
        return Markup("{}&nbsp;{}").format(_HIDDEN.format(masking.HIDDEN), currency.upper())
    text = decimal_text(amount, currency) if currency in EXPONENTS else str(amount)
    return Markup("{}&nbsp;{}").format(
        re.sub(r"\d+", lambda whole: f"{int(whole[0]):,}", text, count=1), currency.upper()
    )


def _when(at: int | str | None) -> str:
    return (iso(at) if isinstance(at, int) else at or "")[:19].replace("T", " ")


def _span(span_ms: float) -> str:
    span_ms = max(0, int(span_ms))
    if span_ms < 10_000:
        return f"{span_ms} ms" if span_ms < 1_000 else f"{span_ms / 1_000:.1f} s"
    parts: list[str] = []
    for unit, unit_ms in _UNITS_MS:
        count, span_ms = divmod(span_ms, unit_ms)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "id": _masked_by(masking.mask_identifier, "<code>{}</code>"),
    "prose": _masked_by(masking.mask_sentence, "<bdi>{}</bdi>"),  # an operator's words, or ours around a file's
    "ours": _masked_by(lambda text: masking.mask_sentence(text, counts=True), "{}"),
    "case": _masked_by(masking.mask_ids, "<bdi>{}</bdi>"),
    "theirs": _theirs,  # a merchant's, a buyer's or a bank's
    "money": _money,
    "plain": _escape_unprintable,
    "when": _when,
    "span": _span,
    "created": created_ms,
    "count": "{:,}".format,
    "words": lambda name: re.sub(r"[_.]|(?<=[a-z])(?=[A-Z])", " ", str(name)).capitalize(),
    "grounds": describe_grounds,
}
_TEMPLATES.tests["down"] = lambda value: isinstance(value, StoreDown)
_TEMPLATES.globals |= {"menu": MENU, "real_ms": real_ms}
