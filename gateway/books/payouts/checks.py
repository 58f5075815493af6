"""The payouts' invariants, for `audit`."""

from collections import defaultdict
from collections.abc import AsyncIterator

from gateway.books.approvals.signed_approvals import signed_content
from gateway.books.payouts.screening.review_queue import RELEASE
from gateway.books.payouts.settlement_accounts import SET_ACCOUNT
from gateway.core.findings import Finding
from gateway.core.settings import Settings
from gateway.operators.signatures import public_keys
from gateway.storage.database import Database

# Each has the rule's name, a query for the payouts that violate it, and the finding's text.
_QUERIES = (
    (
        "payout_differs_from_ledger",
        """SELECT coalesce(id, source) FROM payouts
           FULL JOIN (SELECT * FROM transactions WHERE kind = 'payout_instructed') AS debit ON source = id
           WHERE (payouts.merchant, payouts.currency, payouts.amount)
                 IS DISTINCT FROM (debit.merchant, debit.currency, debit.amount)""",
        "the payout and its debit in the ledger are not both there, with one merchant, currency and amount",
    ),
    (
        "payout_differs_from_log",
        """SELECT id FROM payouts LEFT JOIN LATERAL (
               SELECT record::jsonb -> 'subject' AS logged FROM log WHERE object_id = id ORDER BY seq DESC LIMIT 1
           ) AS latest ON true
           WHERE logged IS DISTINCT FROM body::jsonb OR status <> coalesce(logged ->> 'status', 'pending')
              OR key IS DISTINCT FROM logged ->> 'key'""",
        "it is not as its last record in the books' log has it",
    ),
    (
        "payout_lines_differ",
        # A payout that was reinstated after a restore need not equal the balance. The next one absorbs the difference.
        """SELECT payout FROM (
               SELECT payout, sum, sum(sum) OVER (PARTITION BY merchant, currency ORDER BY number) AS left_over FROM (
                   SELECT *, lag(number, 1, 0::bigint) OVER (PARTITION BY merchant, currency ORDER BY number) AS cycle
                   FROM merchant_payout_marks
               ) AS marks LEFT JOIN (
                   SELECT merchant, currency, cycle, sum(net) FROM merchant_lines GROUP BY 1, 2, 3
               ) AS lines USING (merchant, currency, cycle)
           ) AS cycles
           WHERE (sum IS NULL OR sum <> 0 AND left_over <> 0) AND payout NOT IN (
               SELECT subject FROM instructions JOIN recovered_files USING (file) JOIN payouts USING (key) WHERE run = 0
           )""",
        "its balance transactions do not sum to its amount",
    ),
    (
        "payout_instruction",
        """SELECT id FROM payouts LEFT JOIN instructions ON subject = id
           WHERE status IN ('paid', 'failed') AND subject IS NULL OR status = 'canceled' AND subject IS NOT NULL
              OR instructions.key <> payouts.key""",
        "the bank answered for it with no instruction, or it was instructed though canceled or under another key",
    ),
    (
        "payout_instruction",
        """SELECT subject FROM instructions JOIN instruction_files ON id = file WHERE state = 'stored'""",
        "its key is taken by a file that was never committed",
    ),
    (
        "payout_left_while_held",
        "SELECT payout FROM payout_holds JOIN instructions ON subject = payout WHERE outcome IS NULL",
        "it is in the review queue, and has gone to the bank",
    ),
)
_RELEASED = "SELECT payout FROM payout_holds WHERE outcome = 'released'"


async def payouts_follow_the_ledger(books: Database) -> AsyncIterator[Finding]:
    for rule, sql, detail in _QUERIES:
        for (payout_id,) in await books.fetch(sql):
            yield Finding(rule, payout_id, detail)


async def payees_were_approved(books: Database, settings: Settings) -> AsyncIterator[Finding]:
    marked = {payout_id for (payout_id,) in await books.fetch(_RELEASED)}
    keys = public_keys(settings)
    revisions: defaultdict[str, list[int]] = defaultdict(list)
    for proposal, merchant, stored in await books.fetch("SELECT proposal, merchant, approval FROM settlement_accounts"):
        signed = signed_content(stored, SET_ACCOUNT, keys)
        if signed is None or (signed[0], signed[1].merchant) != (proposal, merchant):
            yield Finding("account_unapproved", merchant, f"the settlement account of {proposal} has no true approval")
        elif signed[1].revision in revisions[merchant]:
            yield Finding("account_unapproved", merchant, f"it has two accounts of revision {signed[1].revision}")
        else:
            revisions[merchant].append(signed[1].revision)
    for proposal, stored in await books.fetch("SELECT proposal, approval FROM payout_releases"):
        if release := signed_content(stored, RELEASE, keys):
            marked.discard(release[1].payout)
        else:
            yield Finding("release_unapproved", proposal, "this release of a payout has no true approval")
    for payout_id in sorted(marked):
        yield Finding("release_unapproved", payout_id, "its hold is marked as released, and no approval says so")
