"""Each of the fault run's checks can fail: one wrong row in sound evidence breaks the rule that is about it."""

import pytest

from loadtests.faults.checks import RULES, check_requirements
from loadtests.faults.evidence import Evidence
from loadtests.faults.ledger import expected_balances
from loadtests.faults.second_poster import first_difference

SOUND = """
INSERT INTO journal VALUES
    ('card_a', 'authorize', 'pi_1', 'ch_1', 'usd', 10000, 1, 1, 10000, 'open', 1000, 1, 'when_opened', 0),
    ('card_a', 'refund', 'pi_1', 're_1', 'usd', 2000, 1, 0, 0, NULL, 0, 1, NULL, 0),
    ('card_a', 'authorize', 'pi_2', 'ch_2', 'usd', 10001, 0, 0, 0, NULL, 0, 1, NULL, 0);
INSERT INTO begun VALUES ('ch_1', 'shard 0', 10), ('re_1', 'shard 0', 20), ('ch_2', 'shard 1', 30);
INSERT INTO closed VALUES ('shard 1', 5, 25), ('vault', 15, 25), ('books', 0, 40), ('control', 35, 40);
INSERT INTO payouts VALUES ('po_1', 'key', 'shop of 10000', 'usd', 700);
INSERT INTO transfers VALUES ('key', 'usd', 700);
INSERT INTO listed VALUES ('pi_1', 'succeeded', 10000), ('re_1', 'succeeded', 2000), ('pi_2', 'canceled', 0);
INSERT INTO told SELECT * FROM listed UNION ALL VALUES ('ch_2', 'failed', 0);
INSERT INTO received VALUES ('e1', 'pi_1', 1, 'processing', 'pi_1'), ('e2', 'pi_1', 2, 'succeeded', 'pi_1'),
                            ('e2', 'pi_1', 2, 'succeeded', 'pi_1'), ('e3', 're_1', 1, 'succeeded', 'pi_1'),
                            ('e4', 'pi_2', 1, 'canceled', 'pi_2'), ('e5', 'du_1', 1, 'open', 'pi_1');
INSERT INTO stored_events SELECT DISTINCT id FROM received;
INSERT INTO posted VALUES ('pi_1', 10000);
-- A restore lost pi_3 with its event, and its recovery said so.
INSERT INTO named VALUES ('pi_3', 'pi_3', 'lost');
INSERT INTO told VALUES ('pi_3', 'requires_payment_method', 0);
INSERT INTO refused VALUES ('pi_3', 'resource_missing');
INSERT INTO received VALUES ('e0', 'pi_3', 1, 'requires_payment_method', 'pi_3');
"""
PLANTINGS = {
    "an order has two live charges": "UPDATE journal SET live = 1, amount = 10000 WHERE reference = 'ch_2'",
    "an operation reached a provider twice": "INSERT INTO journal SELECT * FROM journal WHERE reference = 'ch_2'",
    "more was refunded than captured": "UPDATE journal SET amount = 10001 WHERE reference = 're_1'",
    "money moved that the client never heard of": "DELETE FROM told WHERE id = 're_1'",
    "a buyer who was told of a decline was charged": "UPDATE journal SET live = 1 WHERE reference = 'ch_2'",
    "the bank was told twice to make a transfer": "INSERT INTO transfers SELECT * FROM transfers",
    "the bank made a transfer that the books lack": "INSERT INTO transfers VALUES ('other', 'usd', 700)",
    "a payout never reached the bank": "DELETE FROM transfers",
    "an operation was begun while its store was closed": "UPDATE closed SET until_ms = 30 WHERE store = 'shard 1'",
    "an intent or an answer is lost that no recovery named": "INSERT INTO refused VALUES ('pi_1', 'any')",
    "the client was shown something that is gone": "DELETE FROM listed WHERE id = 'pi_2'",
    "an end that the client was told has changed": "INSERT INTO told VALUES ('pi_2', 'succeeded', 10001)",
    "a hold that the client was told of never existed": "INSERT INTO told VALUES ('pi_2', 'requires_capture', 0)",
    "the gateway shows money that no provider moved": "UPDATE journal SET approved = 0 WHERE reference = 're_1'",
    "a provider moved money that the gateway does not show": "UPDATE listed SET status = 'failed' WHERE id = 're_1'",
    "an intent or a refund is still open": "UPDATE listed SET status = 'processing' WHERE id = 'pi_2'",
    "a stored event never came": "INSERT INTO stored_events VALUES ('e6')",
    "an event came that is not stored": "DELETE FROM stored_events WHERE id = 'e1'",
    "an object's events are not numbered 1, 2, 3": "UPDATE received SET seq = 3 WHERE id = 'e2'",
    "an object's last event does not show its final state": "DELETE FROM received WHERE id = 'e2'",
    "the providers' disputes are not those announced": "DELETE FROM received WHERE id = 'e5'",
    "a payment is not posted just as it was captured": "INSERT INTO posted SELECT * FROM posted",
}


def evidence_with(change=""):
    evidence = Evidence(":memory:")
    evidence.db.executescript(SOUND + change)
    evidence.complete()
    return evidence


def broken_rules(change=""):
    check_requirements(evidence := evidence_with(change))
    return {rule for rules in evidence.broken.values() for rule in rules}


def test_sound_evidence_breaks_no_rule():
    assert broken_rules() == set()


@pytest.mark.parametrize("rule", [rule for rules in RULES.values() for rule in rules])
def test_each_rule_finds_what_it_is_about(rule):
    assert rule in broken_rules(PLANTINGS[rule])


def test_a_restore_excuses_only_what_its_recovery_named_as_lost():
    gone = {"the client was shown something that is gone", "an intent or an answer is lost that no recovery named"}
    assert broken_rules("UPDATE named SET outcome = 'recovered'") == gone
    assert broken_rules("DELETE FROM named") == {*gone, "an event came that is not stored"}


def test_events_may_count_on_from_a_floor_but_never_share_a_number():
    assert broken_rules("INSERT INTO seq_floors VALUES (90); UPDATE received SET seq = 91 WHERE id = 'e2'") == set()
    again = "INSERT INTO received VALUES ('e9', 'pi_3', 1, 'canceled', 'pi_3')"
    assert broken_rules(again) == {"an object's events are not numbered 1, 2, 3"}


def test_an_event_that_is_gone_is_excused_by_the_same_news_from_after_a_restore():
    gone = "INSERT INTO seq_floors VALUES (90); DELETE FROM stored_events WHERE id = 'e5';"
    again = "INSERT INTO stored_events VALUES ('e9'); INSERT INTO received VALUES ('e9', 'du_1', 91, '{}', 'pi_1')"
    assert broken_rules(gone + again.format("open")) == set()
    gap = "; UPDATE received SET seq = 2 WHERE id = 'e5'"  # the one before it was lost while it waited for a retry
    assert broken_rules(gone + again.format("open") + gap) == set()
    assert broken_rules(gone + again.format("won")) == {"an event came that is not stored"}


def test_the_expected_balances_are_those_that_an_accountant_would_work_out():
    assert expected_balances(evidence_with(), lambda amount: f"shop of {amount}") == {
        ("client_bank", "", "usd"): 10_000 - 2_000 - 1_000 - 120 - 5 - 700,
        ("provider_cost", "card_a", "usd"): 120 + 5,
        ("fee_revenue", "", "usd"): -200,
        ("tax_withheld", "", "usd"): -36,
        ("merchant_available", "shop of 10000", "usd"): -(9_764 - 2_000 - 1_000 - 700),
        ("provider_receivable", "card_a", "usd"): 1_000,
        ("dispute_reserve", "shop of 10000", "usd"): -1_000,
    }


@pytest.mark.parametrize(("other", "differs"), [(b"a\nb\n", False), (b"a\nc\n", True), (b"a\n", True)])
def test_two_ledgers_differ_by_a_byte_or_by_a_missing_line(tmp_path, other, differs):
    (tmp_path / "one").write_bytes(b"a\nb\n")
    (tmp_path / "other").write_bytes(other)
    size, difference = first_difference(tmp_path / "one", tmp_path / "other")
    assert (size, difference is not None) == (4, differs)
