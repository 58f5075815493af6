"""The sections of a payment's story, in the order of telling. A plane adds its own with one line."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from gateway.core.errors import Unavailable
from gateway.inspection.explain import books, payment, routing, webhooks
from gateway.inspection.explain.case import Case, Section

# Each name is a heading, and a key in the JSON.
SECTIONS: Mapping[str, Callable[[Case], Awaitable[Section]]] = {
    "payment": payment.summary,
    "operations": payment.operations,
    "routing": routing.decisions,
    "disputes": payment.disputes,
    "timeline": payment.timeline,
    "callbacks": payment.callbacks,
    "webhooks": webhooks.webhooks,
    "ledger": books.ledger,
    "settlement": books.settlement,
    "bank": books.bank,
    "breaks": books.breaks,
    "payout": books.payout,
    "pending": payment.pending,
}


class Story(Struct, frozen=True):
    sections: dict[str, Section]
    unavailable: dict[str, str]  # why, for each section that could not be told


async def tell(case: Case) -> Story:
    story = Story({}, {})
    for name, section in SECTIONS.items():
        try:
            story.sections[name] = await section(case)
        except Unavailable as fault:
            story.sections[name] = Section(None, [f"Unavailable: {fault}"])
            story.unavailable[name] = str(fault)
    return story
