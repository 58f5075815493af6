"""Compresses a shard's records: the JSON becomes one Zstandard frame with a checksum, about a quarter of the size.

The dictionary holds the field names and usual values. Stored records cannot be read without it, so it never changes.
A better one would be added beside it under another id, which each frame names.
"""

import threading
from importlib import resources

import msgspec
import zstandard

DICTIONARY = (resources.files(__package__) / "records.zdict").read_bytes()
LEVEL = 1  # higher ones are slower, and no smaller on so short a text
# Most matches are whole field names, so looking only for long ones, in a small table, is quicker and loses nothing.
MIN_MATCH_BYTES = 7
HASH_TABLE_BITS = 11

_encode = msgspec.json.Encoder().encode


class _Codec(threading.local):
    """One for each thread, since Zstandard's contexts are not thread-safe."""

    def __init__(self) -> None:
        dictionary = zstandard.ZstdCompressionDict(DICTIONARY)
        parameters = zstandard.ZstdCompressionParameters.from_level(
            LEVEL,
            dict_size=len(DICTIONARY),
            min_match=MIN_MATCH_BYTES,
            hash_log=HASH_TABLE_BITS,
            write_checksum=True,
            write_dict_id=True,
        )
        dictionary.precompute_compress(compression_params=parameters)
        self.compress = zstandard.ZstdCompressor(dict_data=dictionary, compression_params=parameters).compress
        self.decompress = zstandard.ZstdDecompressor(dictionary).decompress


_codec = _Codec()


def pack(record: object) -> bytes:
    return _codec.compress(_encode(record))


def is_packed(stored: bytes) -> bool:
    return stored.startswith(zstandard.FRAME_HEADER)


def unpack(stored: bytes) -> bytes:
    """The JSON of a record, compressed or not. A damaged frame is returned unchanged, and then fails to decode."""
    if not stored.startswith(zstandard.FRAME_HEADER):
        return stored
    try:
        return _codec.decompress(stored)
    except (zstandard.ZstdError, MemoryError):  # a damaged frame can claim any length
        return stored
