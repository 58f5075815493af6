import copy
import hashlib
import subprocess
import sys

import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gateway.collections.segmentation import model
from gateway.collections.segmentation.model import HOLD, RULES_1_0, SCHEMAS, Allocation, RuleVersion, State
from loadtests.harness.account_updates import update
from tests.support.collections import as_bytes

REQUEST = "a" * 32
quick = settings(derandomize=True, deadline=None, max_examples=150)
figures = st.tuples(
    st.sampled_from((0, 1, 10**11)), st.integers(0, 600), st.sampled_from(("Active", "Active", "Fraud"))
)


def after(*bodies, record=None, rules=RULES_1_0):
    step = None
    for body in bodies:
        step = model.process(record, model.read_update(as_bytes(body)), rules, REQUEST)
        assert model.broken_invariants(step.record, record) == []
        assert step.decided == (step.record != record)
        record = step.record
    return step


@quick
@given(st.dictionaries(st.integers(1, 12), st.none() | figures, min_size=1), st.randoms(use_true_random=True))
def test_order_duplication_and_gaps_make_no_difference_for_an_honest_host(history, chance):
    sent = {
        seq: update(seq=seq) | {"status": "?"} if state is None else update("A000000001", seq, *state)
        for seq, state in history.items()
    }
    valid = [seq for seq in sent if history[seq] is not None]
    needed = sorted({max(sent), *([max(valid)] if valid else [])})
    arrivals = needed + chance.choices(list(sent), k=chance.randrange(20))
    chance.shuffle(arrivals)
    record = after(*(sent[seq] for seq in arrivals)).record
    assert record == after(*(sent[seq] for seq in needed)).record
    assert (record.ing == "Held") == (history[max(sent)] is None)
    assert record.last == max(valid, default=0)


@quick
@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from((-1, 0, 5)), st.sampled_from((None, REQUEST, "b" * 32))),
        min_size=1,
    )
)
def test_whatever_a_host_sends_its_current_snapshot_in_answer_releases_the_account(stream):
    record = after(*(update(seq=n, minor=minor, reconciliationRequestId=id) for n, minor, id in stream)).record
    assert model.decode_record(model.encode_record(record)) == record
    assert (record.open_requests == (REQUEST,)) == (record.ing == "Held")
    if record.ing == "Held":
        mended = after(update(seq=record.hold_seq, reconciliationRequestId=REQUEST), record=record).record
        assert (mended.ing, mended.last_src, mended.A.segment) == ("Synchronised", "Reconciliation", "EARLY")


@quick
@given(st.integers(2, 600), figures, st.randoms(use_true_random=True))
def test_row_order_makes_no_difference(late, state, chance):
    minor, months, status = state
    rows = chance.sample(model.table(late), 5)
    wanted = (
        "D1" if status != "Active" else "D2" if not minor else "D3" if not months else "D4" if months < late else "D5"
    )
    found = model.evaluate(rows, "A000000001", State("GBP", *state))
    assert (found[0], found) == (wanted, model.evaluate(model.table(late), "A000000001", State("GBP", *state)))


def test_the_checks_of_admission_run_in_their_order():
    def last(*bodies, **options):
        return after(update(seq=7), *bodies, **options).classification

    assert last(update(seq=6, minor=-1)) == "Stale"
    assert last(update(seq=7, extra=1)) == "Rejected"
    assert last(update(seq=7, minor=1), update(seq=7)) == "Duplicate"
    assert last(update(seq=7, minor=1, reconciliationRequestId=REQUEST)) == "Conflict"  # that request is not open
    assert after(update(), rules=RuleVersion("2", 3, ("3.0",))).classification == "Rejected"


def test_a_host_that_reuses_a_number_gets_an_outcome_that_depends_on_order():
    assert after(update(minor=-1), update()).record.ing == "Synchronised"
    assert after(update(), update(minor=-1)).record.ing == "Held"


def test_a_rejected_answer_counts_as_an_attempt_and_raises_the_hold():
    step = after(update(minor=-1), update(seq=5, minor=-1, reconciliationRequestId=REQUEST))
    assert (step.failed_pull, step.issued, step.record.hold_seq) == (True, None, 5)
    assert not after(update(minor=-1), update(seq=5, minor=-1)).failed_pull


def test_the_hash_is_of_the_four_state_fields_in_canonical_form():
    state = {"status": "Active", "currency": "GBP", "pursuableMinor": 45_000, "monthsInArrears": 2}
    assert after(update()).record.last_hash == hashlib.sha256(rfc8785.dumps(state)).hexdigest()


def test_each_invariant_is_reported_by_name():
    good = after(update(seq=5)).record
    wrong = {
        "I1": replace(good, A=Allocation("VIP", False, None, None)),
        "I2": replace(good, S=replace(good.S, status="Fraud")),
        "I3": replace(good, A=HOLD),
        "I4": replace(good, last=4),
        "I5": replace(good, A=replace(good.A, priority_key=None)),
        "I6": replace(good, S=replace(good.S, pursuable_minor=-1)),
        "I7": replace(good, ing="Held", hold_seq=4, A=HOLD),
    }
    assert {name: [each.rule for each in model.broken_invariants(r, good)] for name, r in wrong.items()} == {
        name: [name] for name in wrong
    }


def test_each_precondition_is_reported_by_name():
    def failed(late=3, accepted=("2.0",), **options):
        return [each.rule for each in model.failed_preconditions(RuleVersion("9", late, accepted), **options)]

    published, rows = SCHEMAS["2.0"], model.table(3)
    wider = copy.deepcopy(published.document)
    wider["properties"]["status"]["enum"].append("Deceased")
    drifted = replace(published, meanings=published.meanings | {"pursuableMinor": "The balance."})
    assert failed(2) == failed(600) == failed(also_active=["9"]) == []
    assert failed(schemas={"2.0": replace(published, document=wider)}) == ["P1"]
    assert failed(rows=rows[1:]) == failed(rows=[*rows, replace(rows[4], months_in_arrears=range(2, 3))]) == ["P2"]
    assert failed(0) == ["P2", "P3"]
    assert failed(1) == failed(601) == failed(3.5) == failed(True) == failed("3") == ["P3"]
    assert failed(accepted=()) == failed(accepted=("2.0", "3.0")) == failed(schemas={"2.0": drifted}) == ["P4"]
    assert failed(also_active=["1.0"]) == ["P5"]


def test_the_model_imports_no_server_library():
    code = f"import sys, {model.__name__}; print({{'aiohttp', 'asyncpg', 'asyncio'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
