"""Resegmentation's Prometheus metrics."""

from prometheus_client import Counter, Gauge

UPDATES = Counter("tillgate_account_updates", "Account updates taken in", ["classification"])
PULLS = Counter("tillgate_reconciliation_pulls", "Snapshot requests sent to the host", ["answer"])
HELD = Gauge("tillgate_held_accounts", "Accounts that are Held")
BREACHES = Gauge("tillgate_host_contract_breaches", "Held accounts about which the host is no longer asked")
SWEEPING = Gauge("tillgate_rule_sweep_running", "1 until the active rule version has reached every account")
SEARCH_LAG = Gauge("tillgate_search_lag_decisions", "Decisions that OpenSearch has not been given")
