"""Posts the logs' records again, in the order and periods that the poster's journal gives, and books nothing.

- `following` does that for any stretch of the journal, and compares the result with the ledger.
- `whole.replay` does it for all of it, and checks the journal against the logs.
- `shadow.Shadow` also posts each record under a candidate version of the rules.
- `fitness` says what no version may change.
- `promotion` is the proposal that puts a version in force, if its shadow passes.
"""
