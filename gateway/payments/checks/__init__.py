"""The plane's invariants, for `audit`: pure checks of records, rows and the journal, and `stored`, which feeds them."""
