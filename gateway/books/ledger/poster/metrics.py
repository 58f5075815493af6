"""The poster's figures."""

from prometheus_client import Counter, Gauge, Histogram

TRANSACTIONS = Counter("tillgate_ledger_transactions", "Transactions posted")
LAG = Histogram(
    "tillgate_posting_lag_seconds",
    "From a record to its posting, for the first transaction of each batch",
    buckets=(0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 3_600),
)
OLDEST = Gauge("tillgate_oldest_unposted_age_seconds", "The age of the oldest record not yet posted, parked or not")
PARKED = Gauge("tillgate_parked_records", "Records that could not be posted, and those that wait behind them")
DUTY_FAULTS = Counter("tillgate_poster_duty_faults", "Times that the books refused the poster's own work")
POSTING = Gauge("tillgate_poster_on_duty", "1 while this poster has the latest term and can reach the books")
