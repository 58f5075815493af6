"""Replays the logs' records in the order and periods that the poster's journal gives. It never writes to the ledger.

- `journal_replay` replays any part of the journal and compares it with the ledger, remembering event ids in `scratch`.
- `full_replay` is `books replay`. It covers the whole journal, and also checks that the poster skipped no record.
- `shadow` also posts each record under a candidate version of the rules, which must meet `rule_requirements`.
- `promotion` is the proposal that puts a candidate in force, if its shadow run passes.
"""
