"""Stage 3: the poster, which is the ledger's only writer.

The problem. A payment commits in its shard, and the ledger is in another database. No transaction spans the two. The
poster may crash at any instruction, a second one may start while the first is only frozen, and a log may deliver a
record again. Even so, money must never be posted twice or left out.

The invariant. Every record up to the poster's checkpoint in a log has been either posted or parked, and each money
fact of a posted record has exactly one transaction. Four mechanisms keep this true.

1. One commit. A page's transactions, its journal rows, its parked records and the new checkpoint commit together. A
   crash leaves all of them or none. So recovery from any fault is the same: discard what is in memory, load the
   checkpoints, and read on. A trigger refuses to move a checkpoint to a record that is neither journalled nor parked.

2. Event ids. A transaction's primary key names its fact, such as `pi_1:captured`, and not the record that reported it.
   A record that is read again gives the same ids, and posts nothing. One with another `seq` that claims a posted fact
   is parked, unless it reports the same money in place of a record that a restore lost.

3. Fencing. A lease would not be enough, since a process can pause after checking it and write after it has expired.
   So a poster starts by taking the next *epoch* (the schema calls it a `term`), and the database checks that fencing
   token inside every write. A write holds a shared lock until it commits, and taking an epoch needs the same lock
   exclusively. Once a new poster has its epoch, every earlier write has therefore committed or rolled back, and every
   later write by an older poster is refused.

4. Parking. A record that cannot be posted is stored with its cause, in the commit that passes it. Later records of the
   same object are parked behind it, which keeps their order. Other objects go on, so one bad record cannot stop the
   ledger, and it is never silently dropped.

A transaction depends only on its record, the version of the posting rules, and the period. The *journal* stores those
three for every record, which is all that `books replay` needs to rebuild the ledger byte for byte.

Having one writer also lets transactions be numbered without gaps, and lets other code run inside the poster's database
transaction, where no balance can change under it. A *hook* sees each batch before it commits, and updates the
projections or rejects the batch. A *task* reads the ledger and returns records to be posted at once, as payouts do.

A page goes from `log_reader` through `decisions` (post, skip or park) and `pages` (encode) to `writer` (commit).
`loop` runs them all, under an epoch from `fencing`.
"""
