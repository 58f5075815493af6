"""The benchmark of the other calls, for a moment. These check what it counts and refuses, never speed."""

import pytest

from loadtests.calls import MIN_GAINS, READS, Calls, Rate, WrongAnswer, describe, expect, measure_calls, shortfalls


def test_every_call_that_has_a_target_is_measured_and_answered_rightly():
    calls = measure_calls(payments=100, read_s=0.1)
    assert calls.rates.keys() >= {*MIN_GAINS, *READS}
    assert "audit took" in describe(calls, calls)


def test_a_write_must_gain_half_and_a_read_may_lose_a_tenth():
    def calls(write, read):
        return Calls(dict.fromkeys(MIN_GAINS, Rate(write, 0)) | dict.fromkeys(READS, Rate(read, 0)), 0)

    assert shortfalls(calls(150, 90), calls(100, 100)) == []
    assert len(shortfalls(calls(149, 90), calls(100, 100))) == len(MIN_GAINS)
    assert len(shortfalls(calls(150, 89), calls(100, 100))) == len(READS)


@pytest.mark.parametrize(
    "wanted", [("charge", "pending", 5, "re_1"), ("refund", "succeeded", 5), ("refund", "pending", 5, "re_2")]
)
def test_an_answer_about_another_object_or_with_another_status_is_wrong(wanted):
    with pytest.raises(WrongAnswer):
        expect(b'{"object":"refund","id":"re_1","status":"pending","amount":5}', *wanted)
