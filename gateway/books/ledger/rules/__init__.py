"""Stage 2: a record becomes money facts, and a posting rule makes each a balanced transaction. Pure."""
