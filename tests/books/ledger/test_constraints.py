"""What the books' database refuses by itself, tried in raw SQL as the poster's role and as the owner."""

import asyncio
import itertools

import asyncpg
import pytest

from gateway.books.ledger.chart_of_accounts import CHART
from gateway.books.ledger.rules.rulebook import default_rulebook
from loadtests.harness.servers import fresh_store
from tests.support.books import BOOKS

RULES = default_rulebook().version
ARCHIVED, CLOSED, OPEN, LATER = "2031-02-28", "2031-03-01", "2031-03-02", "2031-03-03"
BALANCED = (("client_bank", "asset", "usd", 5), ("equity", "equity", "usd", -5))
PARTITIONS = ("partitions.entries_20310302", "partitions.entries_20310302_asset", "archive.entries_20310228_asset")
ASSETS = PARTITIONS[1]
TRANSFER = (BALANCED[0], ("operating_bank", "asset", "usd", -5))
CHECK_NOW = "SET CONSTRAINTS ALL IMMEDIATE"
_numbers = itertools.count(100)


def entries(number, lines=BALANCED, day=OPEN, table="entries"):
    rows = ", ".join(
        f"({number}, '{day}', {line}, '{account}', '{kind}', '', '{currency}', {amount})"
        for line, (account, kind, currency, amount) in enumerate(lines)
    )
    return f"INSERT INTO {table} (number, period, line, account, class, holder, currency, amount) VALUES {rows}"


def posting(lines=BALANCED, day=OPEN, event=None, number=None, term=2, run_day=None, entry_day=None, table="entries"):
    number = number or next(_numbers)
    return f"""
        WITH run AS (
            INSERT INTO journal (run, term, log, positions, period, rules, posted_ms, first, transactions)
            VALUES ({number}, {term}, 'test', '{{1}}', '{run_day or day}', '{RULES}', 0, {number}, 1)
        ), lines AS ({entries(number, lines, entry_day or day, table) if lines else "SELECT"})
        INSERT INTO transactions VALUES ({number}, {number}, 1, 0, 5, 0, 0, '{day}', 1, 0, '{event or number}', 'test',
                                         '{RULES}', '', '', '', '', 'usd')"""


async def run(url, *statements):
    connection = await asyncpg.connect(url)
    try:
        for sql in statements:
            await connection.execute(sql)
    finally:
        await connection.close()


@pytest.fixture(scope="module")
def store(postgres):
    """Transaction 1 is in an archived day, and 2 in an open one."""

    async def make():
        store = await fresh_store(postgres, BOOKS)
        await run(
            store.url,
            f"INSERT INTO posting_rules (version, text) VALUES ('{RULES}', ''); SELECT begin_term(), begin_term()",
            *(f"SELECT open_period('{day}')" for day in (ARCHIVED, CLOSED, OPEN, LATER)),
            posting(day=ARCHIVED, event="first", number=1),
            posting(number=2),
            f"SELECT close_through('{CLOSED}'), archive_period('{ARCHIVED}', NULL)",
        )
        return store

    return asyncio.run(make())


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (posting(BALANCED[:1]), "does not sum to zero"),
        (posting((BALANCED[0], ("equity", "equity", "eur", -5))), "does not sum to zero in each currency"),
        (posting(()), "has no entries"),
        (posting((BALANCED[0], ("petty_cash", "asset", "usd", -5))), "not an open account"),
        (posting((BALANCED[0], ("equity", "asset", "usd", -5))), "not an open account"),
        (entries(2), "must be written with their transaction"),
        (f"{posting()}; {entries(2)}", "must be written with their transaction"),
        (entries(99), "must be written with their transaction"),
        (posting(TRANSFER[:1], table=ASSETS), "does not sum to zero"),
        (posting((TRANSFER[0], ("petty_cash", "asset", "usd", -5)), table=ASSETS), "not an open account"),
        (entries(2, TRANSFER, table=ASSETS), "must be written with their transaction"),
        (entries(99, TRANSFER, table=ASSETS), "must be written with their transaction"),
        (entries(99, TRANSFER, CLOSED, "partitions.entries_20310301_asset"), "must be written with their transaction"),
        (f"{posting(number=50)}; {CHECK_NOW}; {entries(50, TRANSFER[:1], table=ASSETS)}", "does not sum to zero"),
        (f"BEGIN; {posting(number=51)}; SAVEPOINT s; {CHECK_NOW}; ROLLBACK TO s; {entries(2)}; COMMIT", "with their"),
        (posting(event="first"), "transactions_pkey"),
        (posting(day=CLOSED), "is closed"),
        (posting(day=ARCHIVED), "is closed|no partition"),
        (posting(day=LATER, run_day=OPEN), "in that run's period"),
        (posting(entry_day=LATER), "in its period|has no entries"),
        (posting(term=1), "not the latest poster"),
        (f"BEGIN ISOLATION LEVEL REPEATABLE READ; {posting()}", "READ COMMITTED"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
async def test_an_invalid_posting_is_refused(store, sql, cause):
    for url in (store.url, store.owner_url):
        with pytest.raises(asyncpg.PostgresError, match=cause):
            await run(url, sql)


async def test_a_balanced_posting_in_two_currencies_is_accepted(store):
    await run(store.url, posting((*BALANCED, ("client_bank", "asset", "eur", 7), ("equity", "equity", "eur", -7))))


async def test_entries_may_be_written_one_partition_at_a_time_and_none_stays_unchecked(store):
    equity = entries(60, BALANCED[1:], table="partitions.entries_20310302_equity")
    await run(store.url, f"{equity}; {posting(BALANCED[:1], number=60, table=ASSETS)}")
    owner = await asyncpg.connect(store.owner_url)
    assert await owner.fetchval("SELECT count(*) FROM entries WHERE number = 60") == 2
    assert not await owner.fetch("TABLE unchecked_entries")
    await owner.close()


async def test_the_owner_cannot_add_to_an_archived_partition(store):
    with pytest.raises(asyncpg.CheckViolationError, match="must be written with their transaction"):
        await run(store.owner_url, entries(1, TRANSFER, ARCHIVED, PARTITIONS[2]))


async def test_the_ledger_is_append_only_and_no_write_bypasses_its_checks(store):
    tables = dict.fromkeys(("entries", "archive.entries", "transactions", "period_totals", *PARTITIONS), "amount")
    tables |= {"journal": "term", "closings": "through", "posting_rules": "text", "account_revisions": "title"}
    statements = [
        sql
        for table, column in tables.items()
        for sql in (f"UPDATE {table} SET {column} = {column}", f"DELETE FROM {table}", f"TRUNCATE {table} CASCADE")
    ]
    statements += [entries(2, BALANCED[:1], table=PARTITIONS[0]), entries(1, BALANCED[:1], ARCHIVED, "archive.entries")]
    statements += ["DELETE FROM parked"]
    beyond_the_role = ["ALTER TABLE entries DISABLE TRIGGER checked", "SET session_replication_role = replica"]
    beyond_the_role += ["DELETE FROM unchecked_entries", entries(1, BALANCED[:1], ARCHIVED, PARTITIONS[2])]
    for url, tried in ((store.url, statements + beyond_the_role), (store.owner_url, statements)):
        connection = await asyncpg.connect(url)
        for sql in tried:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await connection.execute(sql)
        assert await connection.fetchval("SELECT count(*) FROM all_entries WHERE number <= 2") == 4
        await connection.close()


async def test_the_apis_role_cannot_reach_the_ledger(store):
    tables = ("entries", "all_entries", "transactions", "parked", "breaks")
    for sql in (*(f"TABLE {each}" for each in tables), "SELECT begin_term()"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await run(store.reader_url, sql)


async def test_the_stored_chart_matches_the_code_and_a_revision_cannot_change_an_accounts_class(store):
    owner = await asyncpg.connect(store.owner_url)
    stored = {row[0]: tuple(row[1:]) for row in await owner.fetch("SELECT name, class, kept_for FROM accounts")}
    assert stored == {name: (each.account_class, each.kept_for) for name, each in CHART.items()}
    revise = "INSERT INTO account_revisions VALUES ('break', 2, $1, 'platform', 'Suspense')"
    with pytest.raises(asyncpg.ForeignKeyViolationError):
        await owner.execute(revise, "revenue")
    await owner.execute(revise, "asset")
    assert await owner.fetchval("SELECT title FROM accounts WHERE name = 'break'") == "Suspense"
    await owner.close()
