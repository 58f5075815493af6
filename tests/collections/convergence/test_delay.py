from gateway.collections.convergence.delay import DelayAccumulator, Percentiles, percentiles
from gateway.collections.convergence.permission import Instalment
from tests.support.convergence import HOUR, D, attempt, ended


def report(attempts, candidate_hours, now_ms=10 * D, instalment=None):
    accumulator = DelayAccumulator([hours * HOUR for hours in candidate_hours], now_ms)
    for each in attempts:
        accumulator.add(each, instalment)
    return accumulator.report()


def test_percentiles_are_by_nearest_rank():
    assert percentiles(range(200, 0, -1)) == Percentiles(200, 100, 180, 190, 198, 200)
    assert percentiles([7]) == Percentiles(1, 7, 7, 7, 7, 7)
    assert report([], [1]).candidates[0].indeterminate_share is None


def test_each_candidate_is_judged_by_when_the_signals_came_and_not_by_the_deadline_in_force():
    attempts = [ended("success", hours * HOUR) for hours in (1, 2, 30)] + [attempt(("notified", 0, 0))]
    found = report(attempts, [48, 1, 24, 2])
    shares = [(each.deadline_ms // HOUR, each.indeterminate_share) for each in found.candidates]
    assert shares == [(1, 0.75), (2, 0.5), (24, 0.5), (48, 0.25)]
    assert found.states == {"Attempted": 0, "Resolving": 0, "Settled": 3, "Failed": 0, "Indeterminate": 1}
    assert (found.delay.count, found.delay.p50_ms, found.delay.max_ms) == (4, 2 * HOUR, 30 * HOUR)
    assert (found.full_delay.count, found.full_delay.max_ms) == (3, 30 * HOUR)


def test_an_attempt_younger_than_a_candidate_is_left_out_of_its_share():
    found = report([ended("failure"), attempt(("notified", 0, 0))], [2, 8], now_ms=4 * HOUR)
    assert [(each.undecided, each.indeterminate_share) for each in found.candidates] == [(0, 0.5), (1, 0.0)]


def test_lost_grace_is_what_passed_before_convergence_for_a_customer_who_may_owe():
    attempts = [ended("failure", hours * HOUR) for hours in (1, 61, 90)] + [ended("success", 61 * HOUR)]
    found = report(attempts, [6, 100], instalment=Instalment(2 * HOUR, 70 * HOUR))
    assert (found.grace_lost.count, found.grace_lost.p50_ms, found.grace_lost.max_ms) == (3, 59 * HOUR, 70 * HOUR)
    assert found.grace_wholly_lost == 1
    assert [each.grace_lost.max_ms for each in found.candidates] == [4 * HOUR, 70 * HOUR]
