"""Turns what an operator asks for into a correction's exact entries, and proposes them."""

from collections.abc import Sequence

from gateway.books.approvals.executor import ApprovalExecutor
from gateway.books.breaks.register import Break
from gateway.books.corrections.actions import cleared_break, correction_actions
from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.rules import corrections
from gateway.core.errors import Refusal, no_such
from gateway.core.settings import Settings
from gateway.events.approvals import Correction, CorrectionLine
from gateway.operators.operator import Operator
from gateway.operators.proposals import Proposal

_UNKNOWN_MERCHANT = "SELECT unnest($1::text[]) EXCEPT SELECT id FROM merchants WHERE id = ANY($1::text[])"


def cash_correction(kind: str, currency: str, amount: int) -> Correction:
    debited, credited = corrections.CASH_KINDS[kind]
    return Correction(currency, (CorrectionLine(debited, "", amount), CorrectionLine(credited, "", -amount)))


def break_resolution(
    found: Break, lines: Sequence[CorrectionLine] = (), rest_to: tuple[str, str] | None = None
) -> Correction:
    """Takes the break's amount out of the break account. `rest_to` is the account and holder that make it balance."""
    found.require_open()
    entries = [CorrectionLine("break", "", found.amount), *lines] if found.amount else [*lines]
    if rest_to:
        if not (rest := sum(line.amount for line in entries)):
            raise Refusal(None, f"Nothing is left over to go to {rest_to[0]}. Leave that account out.")
        entries.append(CorrectionLine(*rest_to, -rest))
    return Correction(found.currency, tuple(sorted(entries, key=lambda line: line.amount < 0)), cleared_break(found))


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise Refusal(None, "A correction needs a reason, which the approver and the auditor will read.")


async def propose_correction(
    settings: Settings, executor: ApprovalExecutor, proposer: Operator, kind: str, correction: Correction, reason: str
) -> Proposal:
    require_reason(reason)
    holders: dict[str, list[str]] = {"merchant": [], "provider": [], "platform": []}
    for line in correction.lines:
        if line.account in CHART and line.holder:
            holders[CHART[line.account].kept_for].append(line.holder)
    if unknown := await executor.control.value(_UNKNOWN_MERCHANT, holders["merchant"]):
        raise no_such("merchant", unknown)
    for provider in sorted(set(holders["provider"]) - settings.providers.keys()):
        # One that has left the settings may still have a balance to write off.
        if not await executor.books.value("SELECT true FROM settlement_items WHERE provider = $1 LIMIT 1", provider):
            raise no_such("provider", provider)
    if kind in corrections.CASH_KINDS and (bank := settings.bank):
        if correction.currency not in bank.client_accounts:
            raise Refusal(None, f"[bank] has no client account for {correction.currency}. Add it first.")
        if kind == corrections.SWEEP and bank.operating_account is None:
            raise Refusal(None, "[bank] has no operating_account to sweep to. Add it first.")
    return await executor.propose(proposer, correction_actions(settings)[kind], correction, reason)
