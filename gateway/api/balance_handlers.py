"""The routes for a balance and its transactions. They read the books' projections, through a pool of their own."""

import contextlib

from gateway.api.webhook_handlers import RenderedAnswer
from gateway.books.projections import statements
from gateway.books.projections.balances import balances_of
from gateway.books.projections.statements import LinePosition, StatementFilter
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable, no_such
from gateway.core.ids import shard_of
from gateway.core.params import invalid
from gateway.events.records import Payment
from gateway.events.statement_line import PREFIX, StatementLine, expected_lines, line_id
from gateway.payments.engine import Caller
from gateway.payments.queries import ApiObject, ObjectPage
from gateway.storage.database import Database
from gateway.wire.amounts import read_currency
from gateway.wire.balance_shapes import NAMES, BalanceTransactionList, render_balance
from gateway.wire.pagination import time_range_of
from gateway.wire.shapes import PREFIXES

FRESH_MS = 60_000  # no charge is settled, deposited and released so soon after its capture

_KIND = "balance_transaction"


class BalanceHandlers:
    def __init__(self, books: Database | None, clock: Clock, livemode: bool) -> None:
        self._books = books
        self._clock = clock
        self._livemode = livemode

    async def balance(self, caller: Caller, _id: str, _params: object) -> RenderedAnswer:
        found = await balances_of(self.books_for(caller), [caller.merchant.id])
        return RenderedAnswer(
            render_balance([(each.currency, each.available, each.pending) for each in found], self._livemode)
        )

    async def line(self, caller: Caller, wanted: str, _params: object = None) -> StatementLine:
        """A payment shows its transaction's id before the poster has written it, so this falls back to the shard."""
        if found := await self._posted(caller, wanted):
            return found.line
        stem = wanted.removeprefix(PREFIX)
        for part_id in (
            PREFIXES[kind] + each for kind in ("charge", "refund", "dispute") for each in (stem, stem[:-1])
        ):
            owner = await caller.shard.owner_of(part_id) if shard_of(part_id) is not None else None
            payment = owner and await caller.shard.payment(caller.merchant.id, owner[1])
            if payment and (line := _foreseen(payment, part_id, wanted)):
                return line
        raise no_such(_KIND, wanted)

    async def line_of(
        self, caller: Caller, payment: Payment, part_id: str, wanted: str, changing: bool
    ) -> StatementLine:
        """For an expansion. A request that is `changing` a payment neither waits for the books nor fails with them."""
        line = _foreseen(payment, part_id, wanted)
        assert line is not None  # the id was rendered from this same payment
        if changing and (not line.pending or self._clock.now_ms() < line.at_ms + FRESH_MS):
            return line
        with contextlib.suppress(*([Unavailable] if changing else [])):
            if found := await self._posted(caller, wanted):
                return found.line
        return line

    async def lines(self, caller: Caller, _id: str, params: BalanceTransactionList) -> ObjectPage:
        first_s, end_s = time_range_of(params)
        if params.payout and params.source:
            raise invalid("source", "left out when payout is given")
        currency = params.currency and read_currency(params.currency)
        books, merchant = self.books_for(caller), caller.merchant.id
        if params.payout and not (
            _is_id(params.payout) and await statements.payout_line(books, merchant, params.payout)
        ):
            raise no_such("payout", params.payout, "payout")
        above, below = (first_s * 1_000, 0, 0), (end_s * 1_000, 0, 0)
        if params.ending_before:
            above = max(above, await self._position(caller, params.ending_before, "ending_before"))
        if params.starting_after:
            below = min(below, await self._position(caller, params.starting_after, "starting_after"))
        if params.source and not _is_id(line_id(params.source)):
            return ObjectPage([], False)
        kinds = [kind for kind, (type, _, _) in NAMES.items() if params.type in (None, type)]
        wanted = StatementFilter(merchant, currency, kinds, above, below, params.source, params.payout)
        from_oldest = bool(params.ending_before)
        found = await statements.list_lines(books, wanted, params.limit + 1, from_oldest=from_oldest)
        nearest: list[tuple[str, ApiObject]] = [(each.line.id, each.line) for each in found[: params.limit]]
        return ObjectPage(nearest[::-1] if from_oldest else nearest, len(found) > params.limit)

    async def _position(self, caller: Caller, cursor: str, param: str) -> LinePosition:
        if found := await self._posted(caller, cursor):
            return found.position
        raise no_such(_KIND, cursor, param)

    async def _posted(self, caller: Caller, wanted: str) -> statements.StatementRow | None:
        found = (
            await statements.find_lines(self.books_for(caller), caller.merchant.id, [wanted]) if _is_id(wanted) else []
        )
        return found[0] if found else None

    def books_for(self, caller: Caller) -> Database:
        if self._books is None:
            raise Unavailable("the api's settings have neither api.books_url nor books.reader_url")
        caller.release_slot()  # books that hang must not use up the slots that payments need
        return self._books


def _is_id(text: str) -> bool:
    return text.isascii() and text.replace("_", "").isalnum()


def _foreseen(payment: Payment, part_id: str, wanted: str) -> StatementLine | None:
    part = payment.dispute(part_id) if part_id.startswith(PREFIXES["dispute"]) else payment.operation(part_id)
    return next((each for each in expected_lines(part, payment.intent.currency) if each.id == wanted), None)
