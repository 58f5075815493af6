"""This code posts a recorded log byte for byte as the code that recorded it did. If not, no older ledger replays."""

from functools import cache

import msgspec

from gateway.books.ledger.rules.corrections import FACT_KIND
from gateway.books.ledger.rules.facts import AMOUNTS
from gateway.books.ledger.rules.post import post
from gateway.books.ledger.rules.rulebook import default_rulebook, parse_rulebook
from gateway.books.ledger.transaction import canonical_bytes
from gateway.events.books_records import decode_any_record
from tests.books.replay.recording import FOLDER, recorded, shape_of
from tests.support.ledger_records import TAX_TO_US, rules_with


@cache
def its_own(version):
    rulebook = parse_rulebook((FOLDER / f"{version}.toml").read_text("utf-8"))
    assert rulebook.version == version, "the same file now has another version, so no stored one can be loaded"
    return rulebook


def differing(lines, rulebook_for):
    """The kinds of fact whose bytes are not the recorded ones."""
    kinds = set()
    for line in lines:
        now = [
            canonical_bytes(each)
            for each in post(decode_any_record(bytes(line.record)), rulebook_for(line.rules), line.period)
        ]
        if now != (then := [bytes(each) for each in line.transactions]):
            kinds |= {shape[0] for shape in shape_of({*now} ^ {*then} or then)}
    return kinds


def test_each_record_replays_under_the_rules_that_posted_it():
    assert differing(recorded(), its_own) == set()


def test_the_packaged_rules_differ_only_in_what_they_declare():
    assert differing(recorded(), lambda _: default_rulebook()) <= set(default_rulebook().changes)


def test_every_kind_of_fact_is_recorded():
    kinds = {shape[0] for line in recorded() for shape in shape_of(line.transactions)}
    assert {*AMOUNTS, FACT_KIND} - kinds == set(), "extend the recording, as tests/books/replay/recording.py says"


def test_other_rules_or_one_minor_unit_in_a_record_would_be_noticed():
    assert differing(recorded(), lambda _: rules_with([], payment_captured=TAX_TO_US)) == {"payment_captured"}
    line = next(each for each in recorded() if shape_of(each.transactions)[0][0] == "deposit_seen")
    record = msgspec.json.decode(line.record)
    line.record = msgspec.json.encode(record | {"amount": record["amount"] + 1})
    assert differing([line], its_own) == {"deposit_seen"}
