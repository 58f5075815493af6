"""Where a reader stands in a log."""

from msgspec import Struct


class Checkpoint(Struct, frozen=True):
    """The last record that a reader has dealt with.

    A restored log gives old positions to new records. It may even give a lost record's position and `seq` to another
    of the same object, but not its time. So all three are kept.
    """

    position: int
    object_id: str | None = None  # earlier releases' dispatcher did not store it
    at_ms: int | None = None  # unless the record could not be read

    def is_same_record(self, other: "Checkpoint") -> bool:
        pairs = (self.position, other.position), (self.object_id, other.object_id), (self.at_ms, other.at_ms)
        return all(ours == theirs or None in (ours, theirs) for ours, theirs in pairs)


START = Checkpoint(0)
