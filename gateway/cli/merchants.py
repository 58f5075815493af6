"""`tillgate merchants`: merchants, their terms and their API keys."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer
from msgspec.structs import asdict, replace
from rich.table import Table
from rich.text import Text

from adapters.registry import connected_providers
from gateway.books.payouts.schedule import describe_schedule, parse_schedule
from gateway.cli import identity, times
from gateway.cli.arguments import MerchantId, as_usage_error
from gateway.cli.audited_reads import MERCHANTS, audited_read
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.core.clock import iso, parse_duration_ms
from gateway.core.money import EXPONENTS, format_money
from gateway.core.settings import Settings
from gateway.merchants import onboarding
from gateway.merchants.credentials import CARD_ENTRY_SCOPE, parse_scopes
from gateway.merchants.merchant import Merchant, RiskTier, Terms
from gateway.operators.operator import OperatorRole
from gateway.payments.routing import registry
from gateway.storage.connection import Connection
from gateway.storage.stores import control_database

app = group()
merchants = group("Create merchants, set their terms, and manage their API keys.", under=app, name="merchants")
keys = group(
    "Issue, list, rotate and revoke a merchant's API keys, and grant them scopes.", under=merchants, name="keys"
)

KeyId = Annotated[str, typer.Argument(metavar="KEY", parser=str.strip, help="The key's id, or the key itself.")]
Scope = Annotated[str, typer.Argument(metavar="SCOPE", help=f"{CARD_ENTRY_SCOPE}, to enter cards with no intent.")]

_PROVIDERS = "PROVIDER,..."
_TERMS = "shard fee_bps tax_bps risk_tier hold_days concurrency card_entries prefer only never interval day"
_SHOWN_ONCE = "Only a hash is kept, so a key cannot be shown again."


@audited_change(merchants, "create")
@identity.copies_changes
async def create(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its trading name.")],
    lost_id: Annotated[
        str | None, typer.Option("--id", metavar="MERCHANT", help="Bring back a merchant that a restore has lost.")
    ] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Create a merchant, on the shard that has the fewest, with a secret and a publishable key."""
    async with control_database(settings) as control:
        audit = await identity.audit_hook(settings, control, actor, OperatorRole.MERCHANTS)
        new = await onboarding.create_merchant(control, settings, name, audit, lost_id=lost_id)
    text = f"Merchant         {new.id}\nSecret key       {new.secret_key}\nPublishable key  {new.publishable_key}"
    if lost_id is not None:
        text += "\nIt has the default terms, and its payouts are paused. Change both with `merchants set`."
    report(new, as_json, f"{text}\n{_SHOWN_ONCE}")


@audited_read(merchants, "list", MERCHANTS, unmasked=_TERMS)
async def list_merchants(settings: Settings, as_json: AsJson = False) -> None:
    """List the merchants, with their shards and terms."""
    async with control_database(settings, bulk=True) as control:
        found = await onboarding.list_merchants(control)
    report({"merchants": found}, as_json, _merchant_table(found))


@audited_read(merchants, "set", MERCHANTS, unmasked=_TERMS)
@identity.copies_changes
async def set_terms(
    settings: Settings,
    merchant: MerchantId,
    fee_bps: Annotated[
        int | None, typer.Option(min=0, max=10_000, metavar="N", help="The fee, in hundredths of 1%.")
    ] = None,
    fixed_fee: Annotated[
        list[str] | None, typer.Option(metavar="CUR=MINOR", help="A fee per payment, as in usd=30. Repeatable.")
    ] = None,
    tax_bps: Annotated[
        int | None, typer.Option(min=0, max=10_000, metavar="N", help="Tax on the fee, likewise.")
    ] = None,
    refund_returns_fee: Annotated[bool | None, typer.Option(help="Whether a refund gives the fee back.")] = None,
    risk_tier: Annotated[RiskTier | None, typer.Option(case_sensitive=False, help="Sets the hold too.")] = None,
    hold_days: Annotated[
        int | None, typer.Option(min=0, max=365, metavar="N", help="In place of the tier's hold.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Requests in flight, per api worker.")
    ] = None,
    card_entries: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cards entered with no intent, per ten minutes.")
    ] = None,
    collections: Annotated[bool | None, typer.Option(help="Whether intents may name an instalment.")] = None,
    prefer: Annotated[list[str] | None, typer.Option(metavar=_PROVIDERS, help="Best first. '' clears.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar=_PROVIDERS, help="Use no others. '' clears.")] = None,
    never: Annotated[list[str] | None, typer.Option(metavar=_PROVIDERS, help="Never use these. '' clears.")] = None,
    payouts: Annotated[
        str | None, typer.Option(metavar="SCHEDULE", help="daily, weekly:friday, monthly:15 or paused.")
    ] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Change a merchant's terms. They govern attempts and payouts made from then on."""
    with as_usage_error():
        schedule = None if payouts is None else parse_schedule(payouts)
    given: dict[str, Any] = {
        "fee_bps": fee_bps,
        "tax_bps": tax_bps,
        "refund_returns_fee": refund_returns_fee,
        "risk_tier": risk_tier,
        "hold_days": hold_days,
        "concurrency": concurrency,
        "card_entries": card_entries,
        "collections": collections,
        "payouts": schedule,
    }
    changes = {name: value for name, value in given.items() if value is not None or (name == "hold_days" and risk_tier)}
    fixed_fees = dict(map(_fixed_fee, fixed_fee or ()))
    lists = {"prefer": prefer, "only": only, "never": never}
    named = {name: _providers(settings, words) for name, words in lists.items() if words is not None}

    def change(terms: Terms) -> Terms:
        kept = {currency: fee for currency, fee in (terms.fixed_fees | fixed_fees).items() if fee}
        return replace(terms, fixed_fees=kept, providers=replace(terms.providers, **named), **changes)

    async with control_database(settings) as control:
        audit = await identity.audit_hook(settings, control, actor, OperatorRole.MERCHANTS)

        async def checking(connection: Connection, action: str, subject: str, detail: Mapping[str, object]) -> None:
            if only or never:
                await registry.check_merchant(connection, subject, connected_providers(settings))
            await audit(connection, action, subject, detail)

        changed = await onboarding.change_terms(control, merchant, change, checking)
    report(changed, as_json, _merchant_table([changed]))


@audited_change(keys, "issue")
@identity.copies_changes
async def issue(
    settings: Settings,
    merchant: MerchantId,
    publishable: Annotated[bool, typer.Option("--publishable", help="A key for browsers.")] = False,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="RESOURCE:read|write", help="Allow only this. Repeatable.")
    ] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Issue another key."""
    scopes = parse_scopes(scope) if scope else None
    async with control_database(settings) as control:
        audit = await identity.audit_hook(settings, control, actor, OperatorRole.MERCHANTS)
        new = await onboarding.issue_key(
            control, settings, merchant, "publishable" if publishable else "secret", scopes, audit
        )
    report(new, as_json, f"{new.id}  {new.key}\n{_SHOWN_ONCE}")


@audited_read(keys, "list", MERCHANTS, unmasked="scopes")
async def list_keys(settings: Settings, merchant: MerchantId, as_json: AsJson = False) -> None:
    """List a merchant's keys, by id and last four characters."""
    async with control_database(settings) as control:
        now_ms, found = await times.now_ms(settings), await onboarding.list_keys(control, merchant)
    rows = [
        {
            "id": each.id,
            "kind": each.kind,
            "last4": each.last4,
            "scopes": None if each.scopes is None else sorted(each.scopes),
            "status": "revoked" if each.revoked else "active" if each.works_at(now_ms) else "expired",
            "expires": each.expires_ms and iso(each.expires_ms),
        }
        for each in found
    ]
    table = Table("id", "kind", "ends in", "scopes", "status", "expires", box=None)
    for each, row in zip(found, rows, strict=True):
        scopes = ", ".join(sorted(each.scopes or ["all" if each.kind == "secret" else "none"]))
        table.add_row(each.id, each.kind, each.last4, scopes, str(row["status"]), str(row["expires"] or ""))
    report({"keys": rows}, as_json, table)


@audited_change(keys, "rotate")
@identity.copies_changes
async def rotate(
    settings: Settings,
    key: KeyId,
    overlap: Annotated[str, typer.Option(metavar="DURATION", help="How long the old key goes on working.")] = "24h",
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Issue a key of the same kind and scopes, and let the old one expire."""
    overlap_ms = parse_duration_ms(overlap)
    async with control_database(settings) as control:
        audit = await identity.audit_hook(settings, control, actor, OperatorRole.MERCHANTS)
        new = await onboarding.rotate_key(control, settings, key, overlap_ms, audit)
    report(new, as_json, f"{new.id}  {new.key}\nThe old key works for {overlap} more. {_SHOWN_ONCE}")


@audited_change(keys, "revoke")
@identity.copies_changes
async def revoke(settings: Settings, key: KeyId, actor: As = None, as_json: AsJson = False) -> None:
    """Stop a key from working, on every worker within five seconds."""
    async with control_database(settings) as control:
        audit = await identity.audit_hook(settings, control, actor, OperatorRole.MERCHANTS)
        revoked = await onboarding.revoke_key(control, key, audit)
    report({"id": revoked.id, "merchant": revoked.merchant, "revoked": True}, as_json, f"Revoked {revoked.id}.")


@audited_change(keys, "grant")
@identity.copies_changes
async def grant(settings: Settings, key: KeyId, scope: Scope, actor: As = None, as_json: AsJson = False) -> None:
    """Give a publishable key a scope."""
    await _change_scope(settings, key, scope, actor, as_json, granted=True)


@audited_change(keys, "withdraw")
@identity.copies_changes
async def withdraw(settings: Settings, key: KeyId, scope: Scope, actor: As = None, as_json: AsJson = False) -> None:
    """Take a scope away from a publishable key, on every worker within five seconds."""
    await _change_scope(settings, key, scope, actor, as_json, granted=False)


async def _change_scope(settings: Settings, key: str, scope: str, actor: As, as_json: bool, *, granted: bool) -> None:
    scope = scope.strip().lower()
    async with control_database(settings) as control:
        audit = await identity.audit_hook(settings, control, actor, OperatorRole.MERCHANTS)
        changed = await onboarding.change_scope(control, key, scope, audit, granted=granted)
    shown = {"id": changed.id, "merchant": changed.merchant, "scopes": changed.scopes and sorted(changed.scopes)}
    report(shown, as_json, f"{changed.id} {'now has' if granted else 'does not have'} the scope {scope}.")


def _fixed_fee(given: str) -> tuple[str, int]:
    currency, _, minor = (part.strip() for part in given.lower().partition("="))
    if currency not in EXPONENTS or not (minor.isascii() and minor.isdigit() and len(minor) < 10):
        fail(f"{given!r} is not a fixed fee. Give a currency and whole minor units, as in usd=30.", UNUSABLE)
    return currency, int(minor)


def _providers(settings: Settings, given: list[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(" ".join(given).lower().replace(",", " ").split()))
    for name in names:
        if name not in settings.providers:
            fail(f"{name!r} is not a provider. The settings have: {', '.join(settings.providers)}.", UNUSABLE)
    return names


def _merchant_table(found: list[Merchant]) -> Table:
    table = Table("id", "name", "shard", "fee", "tax on it", "risk", "hold", box=None)
    table.columns[0].no_wrap = True
    for each in found:
        terms = each.terms
        fee = [_percent(terms.fee_bps), *(format_money(fixed, name) for name, fixed in terms.fixed_fees.items())]
        fee_text = " + ".join(fee) + (", returned on refund" if terms.refund_returns_fee else "")
        hold = f"{terms.effective_hold_days} d"
        routing = "; ".join(f"{how} {', '.join(names)}" for how, names in asdict(terms.providers).items() if names)
        table.add_row(each.id, each.name, str(each.shard), fee_text, _percent(terms.tax_bps), terms.risk_tier, hold)
        if terms.payouts.interval != "daily":
            table.add_row(f"  payouts {describe_schedule(terms.payouts)}")
        if routing:
            table.add_row(Text(f"  {routing}", no_wrap=False))
        if terms.collections:
            table.add_row("  enabled for collections")
    return table


def _percent(bps: int) -> str:
    return f"{bps // 100}.{bps % 100:02}%"
