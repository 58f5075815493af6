"""The ledger: a log record becomes money facts, and a posting rule makes each fact one balanced transaction.

Pure:
- `facts.facts_of(record)` says what money moved. `facts.AMOUNTS` lists the kinds of fact.
- `rulebook.parse_rulebook(text)` checks a rule file and gives its version. `default_rulebook()` is the packaged one.
- `posting.post(record, rulebook, period)` is the one posting function, and `posting.period_for` picks the period.
- `correcting.problems` says what a correction may be. `drafting.draft` verifies its approval, and `post` does not.
- `transaction.canonical(transaction)` is the byte form that replays compare. It leaves out the rule version.
- `chart.CHART` is the accounts, and `chart.presented` shows a shortfall as a receivable.

On the books' store (`stores.books_database`; the api's view is `stores.projections_database`):
- `registry` stores rule versions and says which is in force.
- `reading.journal` gives the order, period and rule version of each record. A record that came twice is there
  twice, and only its first coming posts. One that was parked is there from when it was posted.
- `reading.transactions_between` and `transactions_of` give back what was posted, archived or not.
- `periods` closes and archives days.

The poster reads any `gateway.events.log.Log`, as listed by `sources.open_logs`. A record goes through `log_reader`
(reads), `drafting` and `pages` (decide, without I/O) and `writer` (commits), and `poster` joins them under a `term`.
`gateway.books.service` gives it the hooks that get each `transaction.Batch` inside the transaction that posts it.
"""
