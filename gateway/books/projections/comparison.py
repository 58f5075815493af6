"""Compares the live projections with a full rebuild, row by row, and stores the result."""

import msgspec
from msgspec import Struct

from gateway.books.projections.rebuild import BUILD_LOCK_WAIT_S, fresh_build
from gateway.core.logs import log
from gateway.storage.database import Database

MAX_EXAMPLES = 20  # enough to find the cause by; the count covers the rest

_VIEWS = {"balances": "merchant_balances", "lines": "merchant_lines", "payout_marks": "merchant_payout_marks"}
_DIFFERING_ROWS = """
SELECT count(*) OVER (), merchant, in_live, row_to_json(found)::text FROM (
    SELECT true AS in_live, * FROM (TABLE {view} EXCEPT ALL TABLE {rebuilt}) AS extra
    UNION ALL
    SELECT false, * FROM (TABLE {rebuilt} EXCEPT ALL TABLE {view}) AS lacking
) AS found ORDER BY merchant, in_live LIMIT $1
"""
_STORE_RESULT = """
INSERT INTO projection_comparisons (at_ms, version, through, differences, examples) VALUES ($1, $2, $3, $4, $5)
"""
_LATEST = """
SELECT row_to_json(latest) FROM (
    SELECT *, version < (SELECT live FROM projection_version) AS replaced
    FROM projection_comparisons ORDER BY number DESC LIMIT 1) AS latest
"""


class RowDifference(Struct, frozen=True):
    table: str
    merchant: str
    only_in: str  # "live" or "rebuilt". An altered row is reported twice, once from each side
    row: dict[str, object]

    def __str__(self) -> str:
        shown = ", ".join(f"{name} {value}" for name, value in self.row.items())
        return f"only the {self.only_in} {self.table} have {shown}"


class ProjectionComparison(Struct, frozen=True):
    at_ms: int
    version: int
    through: int  # the last transaction
    differences: int  # rows that one side has and the other lacks
    examples: list[RowDifference]
    replaced: bool = False  # the compared version is no longer the live one

    @property
    def open_differences(self) -> int:
        """The differences that still exist, which is none once a rebuild has replaced the version."""
        return 0 if self.replaced else self.differences


async def compare_with_rebuild(books: Database, now_ms: int, wait_s: float = BUILD_LOCK_WAIT_S) -> ProjectionComparison:
    count, examples = 0, []
    async with fresh_build(books, wait_s) as build:
        connection = build.connection
        # The poster commits a batch with its projection, so in one snapshot both sides end at the same transaction.
        async with connection.transaction(isolation="repeatable_read"):
            await build.extend()
            await connection.execute("SET LOCAL enable_seqscan = on")
            for table, view in _VIEWS.items():
                sql = _DIFFERING_ROWS.format(view=view, rebuilt=f"{build.schema}.{table}")
                rows = await connection.fetch(sql, MAX_EXAMPLES)
                count += rows[0][0] if rows else 0
                for _, merchant, in_live, body in rows:
                    # Not orjson, since a sum of amounts may pass 64 bits.
                    row = {name: value for name, value in msgspec.json.decode(body).items() if name != "in_live"}
                    examples.append(RowDifference(table, merchant, "live" if in_live else "rebuilt", row))
        found = ProjectionComparison(now_ms, build.version - 1, build.through, count, examples[:MAX_EXAMPLES])
        await connection.execute(_STORE_RESULT, now_ms, found.version, found.through, count, found.examples)
    if count:
        log.error("the projections differ from a rebuild", differences=count, first=str(examples[0]))
    return found


async def latest_comparison(books: Database) -> ProjectionComparison | None:
    body = await books.value(_LATEST)
    return msgspec.json.decode(body, type=ProjectionComparison) if body else None
