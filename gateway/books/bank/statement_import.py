"""Imports each account's statements in order. One that follows a gap waits for it. The caller holds the lock."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gateway.books.bank import line_matching, outstanding_items, statement_sequence, store
from gateway.books.bank.formats.model import BookedLine, Statement
from gateway.books.bank.line_matching import LocatedLine
from gateway.books.bank.statement_sequence import AccountHistory, Addition, Contradiction, Gap
from gateway.core.clock import DAY_MS, iso
from gateway.core.errors import Refusal
from gateway.core.settings import Bank
from gateway.storage.connection import Connection

MAX_AHEAD_MS = 2 * DAY_MS  # a statement dated by the day ends at midnight, in a zone that may be ahead of ours

# `taken` is imported. `set_aside` had waited, and then contradicted the statements before it. `operating` is of the
# operating account, whose statements are archived and not posted.
StatementState = Literal["taken", "repeated", "waiting", "set_aside", "operating"]


class StatementResult(Struct, frozen=True):
    account: str
    currency: str
    name: str
    closing: int
    state: StatementState
    entries: int = 0  # that were new
    note: str = ""


class StatementImporter:
    def __init__(self, connection: Connection, bank: Bank, now_ms: int) -> None:
        self.results: list[StatementResult] = []
        self.counts: Counter[str] = Counter()  # of lines, by meaning
        self._connection, self._bank, self._now_ms = connection, bank, now_ms

    async def import_statements(self, file: str, statements: Sequence[Statement], *, replacing: bool = False) -> None:
        """Raises Refusal for a statement that is not ours or cannot be true, and the caller rolls all of it back."""
        for statement in statements:
            self._check(statement)
        for statement in sorted(statements, key=lambda each: each.until_ms):
            if statement.account == self._bank.operating_account:
                self._add_result(statement, "operating")
            elif await store.is_imported(self._connection, statement):
                self._add_result(statement, "repeated")
            elif isinstance(verdict := await self._try_import(file, statement, replacing), Gap):
                await store.save_waiting(self._connection, file, statement, verdict.cause)
            elif isinstance(verdict, Contradiction):
                hint = "" if replacing else " If it is the bank's correction of its latest statement, add --replace."
                raise Refusal("statement_contradicts", verdict.cause + hint)
        await self.import_waiting({each.fingerprint for each in statements})

    async def import_waiting(self, to_report: set[bytes] | None = None) -> None:
        """Imports the waiting statements that now follow on, or that an opening balance now explains."""
        await line_matching.match_late_corrections(self._connection, self._now_ms)
        await line_matching.match_late_instructions(self._connection, self._now_ms)
        left = await store.list_waiting(self._connection)
        gaps: list[tuple[str, Statement, str]] = []
        while left:
            gaps = []
            for file, statement in left:
                taken = await store.is_imported(self._connection, statement)
                verdict = None if taken else await self._try_import(file, statement, replacing=False)
                if isinstance(verdict, Gap):
                    gaps.append((file, statement, verdict.cause))
                    continue
                await store.delete_waiting(self._connection, statement)
                if isinstance(verdict, Contradiction):
                    self._add_result(statement, "set_aside", note=verdict.cause)
            left = [(file, statement) for file, statement, _ in gaps] if len(gaps) < len(left) else []
        for file, statement, cause in gaps:
            await store.save_waiting(self._connection, file, statement, cause)
            if statement.fingerprint in (to_report or ()):
                self._add_result(statement, "waiting", note=cause)

    def _check(self, statement: Statement) -> None:
        account, currency = statement.account, statement.currency
        if account not in (self._bank.client_accounts.get(currency), self._bank.operating_account):
            raise Refusal(
                "account_not_ours",
                f"The account {account} is neither our client account for {currency.upper()} nor our operating "
                "account. Check the file, or client_accounts in the [bank] settings.",
            )
        if statement.until_ms > self._now_ms + MAX_AHEAD_MS:
            ends, now = iso(statement.until_ms)[:10], iso(self._now_ms)[:10]
            raise Refusal("statement_ahead", f"Statement {statement.name} ends on {ends}, and today is only {now}.")

    async def _try_import(self, file: str, statement: Statement, replacing: bool) -> Addition | Gap | Contradiction:
        connection = self._connection
        history = await store.account_history(connection, statement)
        if history.latest is None and statement.opening > 0:
            history = AccountHistory(
                openings=[
                    each.amount for each in await outstanding_items.list_outstanding(connection, statement.currency)
                ]
            )
        verdict = statement_sequence.check_continuity(statement, history)
        if replacing and isinstance(verdict, Contradiction):
            verdict = statement_sequence.check_replacement(statement, history)
        if not isinstance(verdict, Addition):
            return verdict
        located = [
            LocatedLine(line, position, f"{statement.account}, statement {statement.name}, {entry.day}")
            for position, entry in enumerate(verdict.entries, 1)
            for line in entry.lines
        ]
        if history.latest is None:
            located.insert(0, LocatedLine(BookedLine(statement.opening, code=line_matching.OPENING), 0, statement.name))
        for position, withdrawn in enumerate(verdict.withdrawn, len(verdict.entries) + 1):
            reversals = await line_matching.withdraw_lines(
                connection, withdrawn.statement, withdrawn.position, self._now_ms
            )
            located += [LocatedLine(line, position, f"{statement.account}, {withdrawn.day}") for line in reversals]
        number = await store.insert_statement(connection, file, statement, verdict, self._now_ms)
        if any(each.line.amount for each in located):
            self.counts += await line_matching.post_lines(
                connection, self._bank.charge_codes, number, statement.currency, located, self._now_ms
            )
        note = ""
        if history.latest and statement_sequence.skips_numbers(statement, history.latest):
            note = (
                f"The statements of {statement.account} between {history.latest.name} and {statement.name} "
                "are missing, though they left the balance as it was."
            )
        entries = len(verdict.entries) + len(verdict.withdrawn)
        self._add_result(statement, "taken" if entries or verdict.is_latest else "repeated", entries, note)
        return verdict

    def _add_result(self, statement: Statement, state: StatementState, entries: int = 0, note: str = "") -> None:
        self.results.append(
            StatementResult(
                statement.account, statement.currency, statement.name, statement.closing, state, entries, note
            )
        )
