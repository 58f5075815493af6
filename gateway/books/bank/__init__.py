"""What the bank says of our accounts: its statements and status reports, and what each line means for the books.

`importing.import_file` is the place to start reading. `files` picks a reader (`camt`, `mt940_file`, `pain002`), each of
which gives the structs in `documents`. `chain` decides what a statement adds to those before it, and `lines` says what
each new line is. `reports` acts on rejections. `inbox` imports the files that the bank leaves in a folder.
`awaited` has the top-ups and sweeps that no statement has shown yet.
"""
