"""How a shard stores a record: its JSON as one Zstandard frame with a checksum, which takes a quarter of the room.

The dictionary holds the field names and usual values. Stored records cannot be read without it, so it never changes.
A better one would be added beside it under another id, which each frame names.
"""

import threading
from importlib import resources

import msgspec
import zstandard

DICTIONARY = (resources.files(__package__) / "records.zdict").read_bytes()
LEVEL = 1  # higher ones are slower, and no smaller on so short a text

_encode = msgspec.json.Encoder().encode


class _Codec(threading.local):
    """A context serves one thread at a time."""

    def __init__(self) -> None:
        dictionary = zstandard.ZstdCompressionDict(DICTIONARY)
        self.compress = zstandard.ZstdCompressor(LEVEL, dictionary, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor(dictionary).decompress


_codec = _Codec()


def pack(record: object) -> bytes:
    return _codec.compress(_encode(record))


def is_packed(stored: bytes) -> bool:
    return stored.startswith(zstandard.FRAME_HEADER)


def unpack(stored: bytes) -> bytes:
    """The JSON of a record, packed or not. A damaged one comes back as it is, for the JSON's reader to refuse."""
    if not stored.startswith(zstandard.FRAME_HEADER):
        return stored
    try:
        return _codec.decompress(stored)
    except (zstandard.ZstdError, MemoryError):  # a damaged frame can claim any length
        return stored
