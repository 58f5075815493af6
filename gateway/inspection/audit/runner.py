"""The list of `audit`'s checks, and the loop that runs them. A check that cannot finish is itself a violation."""

from collections.abc import AsyncIterator, Iterable, Iterator

import asyncpg
from msgspec import Struct

from gateway.books.bank.checks import check_bank_statements
from gateway.books.breaks.checks import check_breaks
from gateway.books.corrections.checks import approvals_are_signed, corrections_are_approved
from gateway.books.ledger import checks as ledger
from gateway.books.payouts import checks as payouts
from gateway.books.projections.checks import projections_follow_the_ledger
from gateway.books.recovery.checks import nothing_is_lost
from gateway.books.replay.promotion import promotions_were_approved
from gateway.books.settlement.checks import check_settlement
from gateway.collections.convergence import checks as convergence
from gateway.collections.segmentation import checks as segmentation
from gateway.core.errors import Unavailable
from gateway.core.findings import Finding
from gateway.core.logs import scrub
from gateway.events.log import TolerantLog
from gateway.events.parked_objects import no_object_is_parked
from gateway.inspection.audit.card_numbers import no_card_numbers
from gateway.inspection.audit.dual_control import changes_had_two_operators, reopenings_were_approved
from gateway.inspection.audit.provider_journal import journal_comparisons
from gateway.inspection.stores import Stores
from gateway.operators.checks import rows_are_signed
from gateway.operators.signatures import public_keys
from gateway.payments.checks import stored as payments
from gateway.payments.recovery import lost_items
from gateway.payments.routing.replay import Replayer
from gateway.storage.database import Database
from gateway.webhooks import checks as webhooks


class AuditCheck(Struct, frozen=True):
    name: str
    store: str
    findings: AsyncIterator[Finding]  # does nothing until it is read


class Violation(Struct, frozen=True):
    """A finding with its store: one line of `audit`'s output."""

    rule: str
    store: str
    subject: str
    detail: str


def list_checks(stores: Stores) -> Iterator[AuditCheck]:
    control, keys = stores.control, public_keys(stores.settings)
    yield AuditCheck("callbacks", control.name, payments.callbacks_match_their_hashes(control))
    yield AuditCheck("card numbers", control.name, no_card_numbers(control))
    yield AuditCheck("dual control", control.name, changes_had_two_operators(control))
    if keys:
        yield AuditCheck("signatures", control.name, rows_are_signed(control, keys))
        # The books are left out, because they stay closed unless the approval is valid.
        for store in filter(None, (control, *stores.shards, stores.vault, stores.collections)):
            yield AuditCheck("reopenings", store.name, reopenings_were_approved(store, keys))
    for number, shard in enumerate(stores.shards):
        yield AuditCheck("objects", shard.name, payments.objects_follow_their_records(shard, number))
        yield AuditCheck("stray rows", shard.name, payments.rows_have_records(shard))
        yield AuditCheck("orders", shard.name, payments.orders_are_paid_once(shard))
        yield AuditCheck("checkout sessions", shard.name, payments.sessions_cost_their_items(shard))
        yield AuditCheck("idempotency keys", shard.name, payments.keys_have_answers(shard))
        yield AuditCheck("lost items", shard.name, lost_items.nothing_is_unrecovered(shard))
        yield AuditCheck("shard map", shard.name, payments.merchants_are_on_their_shard(shard, number, control))
        yield AuditCheck("evidence", shard.name, payments.evidence_is_stored(shard, control))
        yield AuditCheck("routing", shard.name, _routing_is_reproduced(shard, control))
        yield AuditCheck("events", shard.name, webhooks.events_follow_the_log(shard))
        yield AuditCheck("parked objects", shard.name, no_object_is_parked(shard))
        yield AuditCheck("deliveries", shard.name, webhooks.deliveries_are_accounted_for(shard))
        yield AuditCheck("card numbers", shard.name, no_card_numbers(shard))
        if stores.vault:
            yield AuditCheck("tokens", shard.name, payments.cards_are_in_the_vault(shard, stores.vault, control))
    if books := stores.books:
        yield AuditCheck("entries", books.name, ledger.entries_balance(books))
        yield AuditCheck("parked records", books.name, ledger.nothing_is_parked(books))
        yield AuditCheck("parked objects", books.name, no_object_is_parked(books))
        postings = ledger.ledger_follows_the_logs(books, [*map(TolerantLog, (*stores.shards, books))])
        yield AuditCheck("postings", books.name, _unless_dismissed(postings, stores))
        yield AuditCheck("breaks", books.name, check_breaks(books, keys))
        yield AuditCheck("approvals", books.name, approvals_are_signed(books, keys))
        yield AuditCheck("corrections", books.name, corrections_are_approved(books, keys))
        yield AuditCheck("posting rules", books.name, promotions_were_approved(books, keys))
        yield AuditCheck("bank statements", books.name, check_bank_statements(books))
        yield AuditCheck("projections", books.name, projections_follow_the_ledger(books))
        yield AuditCheck("settlement", books.name, check_settlement(books))
        yield AuditCheck("payouts", books.name, payouts.payouts_follow_the_ledger(books))
        yield AuditCheck("receipts", books.name, nothing_is_lost(stores.settings, control, books))
        yield AuditCheck("payees", books.name, payouts.payees_were_approved(books, stores.settings))
    if collections := stores.collections:
        for name, check in segmentation.CHECKS.items():
            yield AuditCheck(name, collections.name, check(collections))
        yield AuditCheck("attempts", collections.name, convergence.attempts_follow_their_signals(collections))
        yield AuditCheck("permissions", collections.name, convergence.permissions_were_justified(collections))
        for shard in stores.shards:
            yield AuditCheck(
                "payment signals", collections.name, convergence.signals_follow_the_log(collections, shard)
            )
    for journal in journal_comparisons(stores):
        yield AuditCheck("journal", "sandbox", journal.compare())


async def _routing_is_reproduced(shard: Database, control: Database) -> AsyncIterator[Finding]:
    async for difference in Replayer(control).replay([shard]):
        if difference is not None:
            yield Finding("routing", difference.attempt, difference.problem)


async def _unless_dismissed(findings: AsyncIterator[Finding], stores: Stores) -> AsyncIterator[Finding]:
    """Drops findings about payments whose records a restore lost, if two operators have dismissed that loss."""
    async for found in findings:
        if found.rule != "transaction_without_record" or not await lost_items.is_dismissed(
            stores.shards, found.subject
        ):
            yield found


def skipped_checks(stores: Stores) -> list[str]:
    """Says which checks cannot run with these settings."""
    needs = (
        ("Cards' tokens were", "vault", stores.vault),
        ("The ledger was", "books", stores.books),
        ("Collections were", "collections store", stores.settings.collections),
        ("Operators' signatures were", "approvals' public keys", stores.settings.approvals),
    )
    return [f"{what} not checked, because the settings do not name the {name}." for what, name, has in needs if not has]


async def run_checks(checks: Iterable[AuditCheck]) -> AsyncIterator[Violation]:
    for check in checks:
        try:
            async for found in check.findings:
                # Scrubbed, since the finding may be that the store holds a card number.
                yield Violation(found.rule, check.store, scrub(found.subject), scrub(found.detail))
        except (Unavailable, asyncpg.PostgresError) as fault:
            yield Violation("unchecked", check.store, check.name, scrub(f"this check could not finish: {fault}"))
