"""The store's advisory locks, and what keeps a frozen process from holding up the others."""

ATTEMPTS_LOCK = 7_411_080
SEARCH_LOCK = 7_411_081  # held while OpenSearch is waited for, so nothing else may use it

FROZEN_WRITER_TIMEOUT_S = 10  # PostgreSQL then ends its transaction
END_IF_FROZEN = f"set_config('idle_in_transaction_session_timeout', '{FROZEN_WRITER_TIMEOUT_S}s', true)"
