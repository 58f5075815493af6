"""A packed record is its JSON again, in this release and in every later one."""

import hashlib
import json
import random
from pathlib import Path

import msgspec
import pytest

from gateway.core.ids import shard_of
from gateway.events.books_records import decode_any_record
from gateway.events.compression import DICTIONARY, pack, unpack
from tests.support import stored

RECORDED = Path(__file__).parents[1] / "books/replay/recorded/log.jsonl"
RECORDS = [json.loads(line)["record"] for line in RECORDED.read_text().splitlines()]


def test_the_dictionary_is_the_one_that_stored_records_need():
    assert hashlib.sha256(DICTIONARY).hexdigest() == "270e559f9c309094428026ec27cd42dce7108767f9fb13e14871b25f452796d1"


def test_a_record_that_was_stored_packed_still_opens():
    frame = bytes.fromhex(
        "28b52ffd65018e03e50800c38d27198d4ff98516dcfa82d3b3975e4f53abbd8d27e8891b94da4e51632bc54cbf7c6d062b1df538b7b5"
        "b56630a4c753ce3a6b7d581c8a604a1f07c7d20c44f3458d26d6a4bd17afc6cae7a155ae49f6f81f137675269598318dbe07fef38cda"
        "db9aeb9d336b2caa23dcb55d9509337f6e557281a3dc44e288501c3f75fd97b235c25d51aa8e2ef49f648a0ae502253019aeb2737c6a"
        "52eb3fb782ec940b94043afcc1bd55b2f08936974c1adc30358e24f7df75934b2d9c450e6e4c8883059c3148b1c3dac29e5bab58f4ad"
        "c24e49b27c58c8930e825d18679d581a7a5abf0e0ce2df8904c3e79fe204a8917f2ffc144cb8c49ca9f6fc31a12ac8b20cb08fbfe7df"
        "67dd8c91a67af31a5246052c9f244dc7aaabe5a419cb0cac0350a34a9d"
    )
    assert json.loads(unpack(frame)) == RECORDS[0]


def test_every_kind_of_record_reads_the_same_packed_and_plain():
    for record in RECORDS:
        text = msgspec.json.encode(record)
        assert (unpack(pack(record)), unpack(text)) == (text, text)
        assert decode_any_record(pack(record)) == decode_any_record(text)


def test_a_payments_record_takes_under_a_third_of_the_room():
    assert len(pack(RECORDS[0])) < len(msgspec.json.encode(RECORDS[0])) / 3


def test_a_frame_that_is_cut_short_or_garbled_is_a_decoding_error_and_nothing_worse():
    frame, draw = pack(RECORDS[0]), random.Random(1)
    for length in range(len(frame)):
        with pytest.raises(msgspec.DecodeError):
            decode_any_record(frame[:length])
    for _ in range(2_000):
        at = draw.randrange(4, len(frame))
        garbled = frame[:at] + draw.randbytes(1) + frame[at + 1 :]
        assert garbled == frame or unpack(garbled) in (garbled, unpack(frame))


def test_the_command_prints_any_record_as_json(shop):
    intent = shop.pay(description="Caf\N{LATIN SMALL LETTER E WITH ACUTE} \N{RIGHT-TO-LEFT OVERRIDE}")
    expected = stored.records(shop.stack, intent.id)
    lines = shop.stack.cli("log", "show", intent.id).stdout
    first, second = shown = [json.loads(line) for line in lines.splitlines()]
    assert (lines.isascii(), [each["record"] for each in shown]) == (True, expected)
    by_position = ("--shard", shard_of(intent.id), "--after", second["position"] - 1, "--limit", 1)
    assert shop.stack.cli_json("log", "show", *by_position) == {"records": [second]}
    assert (first["seq"], first["object_id"]) == (1, intent.id)
    refused = [shop.stack.cli("log", "show", *each, check=False) for each in ([intent.latest_charge], ["--shard", 9])]
    assert [each.returncode for each in refused] == [1, 2]
