"""A page is what one database transaction posts. It is made ready while the store is busy with the one before."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.books.ledger.poster.columns import packed
from gateway.books.ledger.poster.decisions import Draft, PostingContext, RefusedRecord, screen_drafts
from gateway.books.ledger.poster.packed_runs import PackedRun, pack_runs
from gateway.events.books_records import MovementRecord
from gateway.events.log import LogEntry, UnreadableEntry


class PostingPage(Struct, frozen=True):
    log: str
    context: PostingContext
    drafts: list[Draft | RefusedRecord]
    parked_as: int | None  # for one record that is being tried again
    # What to ask the store about: the facts that may have been posted, and the objects that may have a parked record.
    event_ids: str  # packed
    subjects: list[str]
    # What becomes of the page if there are none such, which is usual.
    runs: list[PackedRun]
    refused: list[RefusedRecord]


def prepare_page(
    log: str, context: PostingContext, drafts: list[Draft | RefusedRecord], parked_as: int | None = None
) -> PostingPage:
    facts = [new.fact for each in drafts if isinstance(each, Draft) for new in each.transactions]
    accepted, refused = screen_drafts(drafts, {}, ())
    [event_ids], subjects = packed([str], [(each.event_id,) for each in facts]), [each.subject for each in facts]
    return PostingPage(log, context, drafts, parked_as, event_ids, subjects, pack_runs(accepted), refused)


def posting_cost(entry: LogEntry | UnreadableEntry) -> int:
    """In records. Each charge that a release covers costs the store about as much as one."""
    return 1 + len(entry.record.covers) if isinstance(entry, LogEntry) and type(entry.record) is MovementRecord else 1


def count_that_fit(entries: Sequence[LogEntry | UnreadableEntry], work: int) -> int:
    """How many from the start fit in a page. The first always does."""
    for count, entry in enumerate(entries):
        if (work := work - posting_cost(entry)) < 0:
            return max(count, 1)
    return len(entries)
