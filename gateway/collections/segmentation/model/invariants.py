"""What must hold after every step (I1 to I7), and before a rule version is activated (P1 to P5).

I8 and I9 speak of a whole store, so its audit checks them.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product

from msgspec import Struct

from gateway.collections.segmentation.model.admission import Record
from gateway.collections.segmentation.model.allocation import (
    COMMERCIAL,
    COMMERCIAL_QUEUES,
    PROTECTED,
    QUEUES,
    SEGMENTS,
    RuleRow,
    RuleVersion,
    matching,
    table,
)
from gateway.collections.segmentation.model.schema import MAX_MONTHS, SCHEMAS, State, UpdateSchema

WRITTEN_AGAINST = SCHEMAS["2.0"]  # the meanings that rows D1 to D5 assume
FIELDS_READ = ("pursuableMinor", "monthsInArrears", "status")


class Broken(Struct, frozen=True):
    rule: str
    detail: str


def broken_invariants(r: Record, before: Record | None = None) -> list[Broken]:
    a, held, broken = r.A, r.ing == "Held", []
    if a.segment not in SEGMENTS or not (a.queue is None or a.queue in QUEUES):
        broken.append(Broken("I1", f"{a.segment} in {a.queue} is no allocation"))
    if (not held and r.S is not None and r.S.status in PROTECTED) != (a.segment == "EXCEPTION"):
        broken.append(Broken("I2", f"it is {r.ing} with the status {r.S and r.S.status}, yet in {a.segment}"))
    if held != (a.segment == "HOLD"):
        broken.append(Broken("I3", f"it is {r.ing}, yet in {a.segment}"))
    if before is not None and r.last < before.last:
        broken.append(Broken("I4", f"last fell from {before.last} to {r.last}"))
    if not a.eligible == (a.queue in COMMERCIAL_QUEUES) == (a.priority_key is not None):
        broken.append(Broken("I5", f"eligible is {a.eligible}, with the queue {a.queue} and the key {a.priority_key}"))
    if r.S is not None and r.S.pursuable_minor < 0:
        broken.append(Broken("I6", f"pursuableMinor is {r.S.pursuable_minor}"))
    if (r.hold_seq < max(1, r.last)) if held else (r.hold_seq != 0):
        broken.append(Broken("I7", f"it is {r.ing} with holdSeq {r.hold_seq} and last {r.last}"))
    return broken


def failed_preconditions(
    rules: RuleVersion,
    *,
    schemas: Mapping[str, UpdateSchema] = SCHEMAS,
    rows: Sequence[RuleRow] | None = None,
    also_active: Collection[str] = (),
) -> list[Broken]:
    """`rows` stands in for the version's own table. `also_active` is whatever the switch would leave active too."""
    late, failed = rules.late_months, []
    accepted = {name: schemas[name] for name in rules.accepted_schema_versions if name in schemas}
    for name, schema in accepted.items():
        statuses = set(schema.document["properties"].get("status", {}).get("enum", ()))
        if odd := sorted(statuses ^ (PROTECTED | COMMERCIAL)):
            failed.append(Broken("P1", f"the rules and schema {name} differ on the statuses {', '.join(odd)}"))
    if type(late) is int and (cell := _ambiguous_cell(table(late) if rows is None else rows, late)):
        failed.append(Broken("P2", cell))
    if type(late) is not int or not 2 <= late <= MAX_MONTHS:
        failed.append(Broken("P3", f"L must be an integer from 2 to {MAX_MONTHS}"))
    if not rules.accepted_schema_versions:
        failed.append(Broken("P4", "it accepts no schema version, so it would reject every update"))
    for name in rules.accepted_schema_versions:
        if name not in accepted:
            failed.append(Broken("P4", f"schema {name} is not published, so it defines none of the fields"))
        elif changed := [f for f in FIELDS_READ if accepted[name].meanings.get(f) != WRITTEN_AGAINST.meanings[f]]:
            failed.append(Broken("P4", f"schema {name} gives another meaning, or none, to {', '.join(changed)}"))
    if others := sorted(set(also_active) - {rules.version}):
        failed.append(Broken("P5", f"rule version {', '.join(others)} would be active too"))
    return failed


def _ambiguous_cell(rows: Sequence[RuleRow], late: int) -> str | None:
    """The conditions compare only with 0, 1 and L, so these points reach every region."""
    months = sorted(each for each in {0, 1, late - 1, late, MAX_MONTHS} if 0 <= each <= MAX_MONTHS)
    for status, minor, month in product(("Active", "Complaint", "Fraud", "Dispute"), (0, 1), months):
        names = [row.name for row in matching(rows, State("GBP", minor, month, status))]  # type: ignore[arg-type]
        if len(names) != 1:
            return f"{status} with pursuableMinor {minor} and {month} months matches {' and '.join(names) or 'no row'}"
    return None
