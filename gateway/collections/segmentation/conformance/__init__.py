"""The conformance suite: fixtures F1 to F21 and a tie-break, run against the library or any service."""
