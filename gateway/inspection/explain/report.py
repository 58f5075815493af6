"""Builds `explain`'s report from its sections, in order. A store that is down spoils only its own sections."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from gateway.core.errors import Unavailable
from gateway.inspection.explain import books, payment, routing, webhooks
from gateway.inspection.explain.context import PaymentContext, ReportSection

# Each name is a heading, and a key in the JSON.
SECTIONS: Mapping[str, Callable[[PaymentContext], Awaitable[ReportSection]]] = {
    "payment": payment.summary_section,
    "operations": payment.operations_section,
    "routing": routing.routing_section,
    "disputes": payment.disputes_section,
    "timeline": payment.timeline_section,
    "callbacks": payment.callbacks_section,
    "webhooks": webhooks.webhooks_section,
    "ledger": books.ledger_section,
    "settlement": books.settlement_section,
    "bank": books.bank_section,
    "breaks": books.breaks_section,
    "payout": books.payout_section,
    "pending": payment.pending_section,
}


class PaymentReport(Struct, frozen=True):
    sections: dict[str, ReportSection]
    unavailable: dict[str, str]  # why, for each section that could not be read


async def build_report(context: PaymentContext) -> PaymentReport:
    report = PaymentReport({}, {})
    for name, section in SECTIONS.items():
        try:
            report.sections[name] = await section(context)
        except Unavailable as fault:
            report.sections[name] = ReportSection(None, [f"Unavailable: {fault}"])
            report.unavailable[name] = str(fault)
    return report
