"""Settlement: providers' files are matched against what the gateway did, and deposited money is released.

- `matcher.open_matcher(settings)` gives what `importing.import_file` needs. `runs` tells what was imported.
- `matching.judge` is the pure rule that classes a line, against the `index` of the shards' logs.
- `review` closes pending payments through the api, and looks again at lines that did not match.
- `absences` closes those that no file mentions, and `unsettled` notices money that none does.
- `resuming` finishes an import that died. `accepting` lets two operators match a line for another amount.
- `batches` has the deposits that are expected, and takes those that the bank shows.
- `release.release_due` makes deposited money available once its hold is over.
- `upkeep` is what the scheduler does of all this, and `sources` brings it the files.
"""
