"""The resegmentation model. Nothing here reads a clock, a random source, a store or another account.

`schema` says what an update may contain, `admission` whether it may change the record, `allocation` where the
account then belongs, and `invariants` what must hold before a rule version is activated and after every step.
"""

from gateway.collections.segmentation.model.admission import (
    Record,
    Step,
    activate,
    decode_record,
    encode_record,
    process,
)
from gateway.collections.segmentation.model.allocation import (
    HOLD,
    QUEUES,
    RULES_1_0,
    Allocation,
    RuleVersion,
    evaluate,
    positions,
    table,
)
from gateway.collections.segmentation.model.invariants import Broken, broken_invariants, failed_preconditions
from gateway.collections.segmentation.model.schema import SCHEMAS, State, Unreadable, Update, read_update

__all__ = [
    "HOLD",
    "QUEUES",
    "RULES_1_0",
    "SCHEMAS",
    "Allocation",
    "Broken",
    "Record",
    "RuleVersion",
    "State",
    "Step",
    "Unreadable",
    "Update",
    "activate",
    "broken_invariants",
    "decode_record",
    "encode_record",
    "evaluate",
    "failed_preconditions",
    "positions",
    "process",
    "read_update",
    "table",
]
