"""The invariants of the bank's files, statements and lines, for `audit`."""

from collections.abc import AsyncIterator

from gateway.core.findings import Finding
from gateway.storage.database import Database

_CHECKS = {
    "bank_file_changed": """
        SELECT name, 'the kept copy no longer has its hash' FROM bank_files WHERE sha256(content) <> kept_sha256""",
    "bank_lines_differ": """
        SELECT account, format('in %s the latest statement closes at %s, its entries come to %s and its lines to %s',
                               currency, closing, opening + coalesce(entries.sum, 0), coalesce(lines.sum, 0))
        FROM (SELECT DISTINCT ON (account, currency) account, currency, closing FROM bank_statements WHERE leads
              ORDER BY account, currency, number DESC) AS head
        JOIN (SELECT DISTINCT ON (account, currency) account, currency, opening FROM bank_statements
              ORDER BY account, currency, number) AS first USING (account, currency)
        LEFT JOIN (SELECT account, currency, sum(amount) FROM bank_entries GROUP BY 1, 2) AS entries
            USING (account, currency)
        LEFT JOIN (SELECT account, s.currency, sum(amount) FROM bank_lines JOIN bank_statements s ON number = statement
                   WHERE meaning <> 'withdrawn' GROUP BY 1, 2) AS lines USING (account, currency)
        WHERE closing <> opening + coalesce(entries.sum, 0) OR closing <> coalesce(lines.sum, 0)""",
    "bank_line_unrecorded": """
        SELECT id, format('the log does not have this %s of %s %s', meaning, amount, currency) FROM bank_lines line
        WHERE meaning IN ('charge', 'break') AND NOT EXISTS (
            SELECT FROM log WHERE (object_id, seq) = (line.id, 1)
              AND (record->>'amount')::bigint = CASE meaning WHEN 'charge' THEN -amount ELSE amount END)""",
    "bank_line_unowned": """
        SELECT id, format('it is taken for a %s, and there is no such one', meaning) FROM bank_lines line
        WHERE CASE meaning
            WHEN 'break' THEN NOT EXISTS (SELECT FROM breaks WHERE (id, amount) = (line.id, line.amount))
            WHEN 'deposit' THEN NOT EXISTS (
                SELECT FROM deposits WHERE (id, amount) = (line.id, line.amount) AND expected IS NOT NULL)
            WHEN 'payout' THEN NOT EXISTS (SELECT FROM payouts WHERE (key, amount) = (about, -line.amount) AND debited)
            WHEN 'return' THEN NOT EXISTS (SELECT FROM payouts WHERE (key, amount) = (about, line.amount) AND credited)
            WHEN 'correction' THEN NOT EXISTS (SELECT FROM approvals WHERE proposal = about AND done)
        END""",
    "payout_unconfirmed": """
        SELECT id, 'it is paid, and no statement shows it' FROM payouts
        WHERE status = 'paid' AND NOT EXISTS (SELECT FROM bank_lines WHERE about = key AND meaning = 'payout')""",
}


async def check_bank_statements(books: Database) -> AsyncIterator[Finding]:
    for rule, sql in _CHECKS.items():
        for subject, detail in await books.fetch(sql):
            yield Finding(rule, subject, detail)
