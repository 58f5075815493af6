"""The sections of a payment's story, in the order of telling. A plane adds its own with one line."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from gateway.core.errors import Unavailable
from gateway.inspection import books_story, payment_story, routing_story, webhook_story
from gateway.inspection.case import Case, Section

# Each name is a heading, and a key in the JSON.
SECTIONS: Mapping[str, Callable[[Case], Awaitable[Section]]] = {
    "payment": payment_story.summary,
    "operations": payment_story.operations,
    "routing": routing_story.decisions,
    "disputes": payment_story.disputes,
    "timeline": payment_story.timeline,
    "callbacks": payment_story.callbacks,
    "webhooks": webhook_story.webhooks,
    "ledger": books_story.ledger,
    "settlement": books_story.settlement,
    "bank": books_story.bank,
    "breaks": books_story.breaks,
    "payout": books_story.payout,
    "pending": payment_story.pending,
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
