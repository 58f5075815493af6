"""Stage 4: reads back the journal, the posted transactions and the accounts' balances."""
