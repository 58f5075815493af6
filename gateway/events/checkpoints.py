"""A consumer's checkpoint: the last record of a log that it has processed."""

from msgspec import Struct


class Checkpoint(Struct, frozen=True):
    """Identifies a record by its position, object and time.

    A restored log reuses positions. It may even give a lost record's position and `seq` to another record of the same
    object, but never its time.
    """

    position: int
    object_id: str | None = None  # earlier releases' dispatcher did not store it
    at_ms: int | None = None  # None if the record could not be decoded

    def is_same_record(self, other: "Checkpoint") -> bool:
        """A field that either side lacks is not compared."""
        pairs = (self.position, other.position), (self.object_id, other.object_id), (self.at_ms, other.at_ms)
        return all(ours == theirs or None in (ours, theirs) for ours, theirs in pairs)


START = Checkpoint(0)
