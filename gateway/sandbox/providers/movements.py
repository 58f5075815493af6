"""The money that a simulator's operations have moved, as lines of its settlement file."""

from collections.abc import Callable, Iterator

from adapters.sandbox import PROVIDERS
from adapters.settlement import Line, LineType
from adapters.vocabulary import Step
from gateway.sandbox.providers.operations import SimulatedOperation
from gateway.sandbox.providers.rules import EVIDENCE_WINDOW_S

# In hundredths of a percent, rounded down. Together they stay under a sandbox merchant's fee.
PAYMENT_COSTS = {"sandbox_card": 120, "sandbox_upi": 30}
CHARGEBACK_COST = 50


def _settlement_lines(
    operation: SimulatedOperation, batch: str, now_ms: int, was_settled: Callable[[LineType, str], bool]
) -> Iterator[Line]:
    """All that it has ever moved. Only a dispute's stages give lines of the same type and reference."""

    def line(kind: LineType, ref: str, gross: int, at_ms: int, rate: int = 0, of: str = "") -> Line:
        cost = abs(gross) * rate // 10_000
        return Line(0, batch, kind, ref, operation.reference, operation.currency, gross, cost, gross - cost, at_ms, of)

    rate, attempt = PAYMENT_COSTS[PROVIDERS[operation.provider]], operation.parent or ""
    if operation.resubmission:
        return
    if operation.step is Step.AUTHORIZE:
        if operation.capture and operation.captured:
            yield line(LineType.PAYMENT, operation.id, operation.captured, operation.created_ms, rate)
        if dispute := operation.dispute:
            opened_ms = (dispute.due_by_s - EVIDENCE_WINDOW_S) * 1_000
            debit = line(LineType.CHARGEBACK, dispute.id, -dispute.amount, opened_ms, CHARGEBACK_COST, operation.id)
            for status in (*["won"] * (dispute.stage - 1), dispute.status):
                if status == "lost" or not operation.deducts_when_lost:
                    yield debit
                    if status == "won":
                        yield line(LineType.CHARGEBACK_REVERSAL, dispute.id, dispute.amount, now_ms, of=operation.id)
    elif operation.step is Step.CAPTURE and operation.status == "approved":
        yield line(LineType.PAYMENT, attempt, operation.amount, operation.created_ms, rate)
    elif operation.step is Step.REFUND and operation.status == "approved":
        yield line(LineType.REFUND, operation.id, -operation.amount, operation.created_ms, of=attempt)
    elif operation.step is Step.REFUND and was_settled(LineType.REFUND, operation.id):
        yield line(LineType.REFUND_REVERSAL, operation.id, operation.amount, now_ms, of=attempt)
