"""A commit whose acknowledgement is lost, through a proxy that cuts real connections."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import msgspec
import pytest
from msgspec.structs import replace

from gateway.core.clock import Clock
from gateway.core.errors import Unavailable, Uncertain
from gateway.core.ids import new_id
from gateway.core.settings import Store
from gateway.events.compression import pack
from gateway.events.objects import Customer
from gateway.events.records import CustomerRecord, Source
from gateway.payments.store import shard as shard_module
from gateway.payments.store.current import read_current
from gateway.payments.store.shard import EventSeen, KeyTaken, Shard, StaleVersion
from gateway.payments.store.tables import Commit, KeyRow
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreClosed, open_losses
from gateway.storage.schema import Schema
from loadtests.harness.servers import fresh_store

SCHEMA = Schema("shard 0", "sandbox", ("gateway.storage.restores", "gateway.events", "gateway.payments"))


class Cutter:
    """Cuts the connection that carries `marker`: before the server gets it, or before the client gets its answer."""

    def __init__(self, port):
        self.port, self.marker, self.when, self.cuts = port, b"cut here", None, 0
        self.stay_down = False

    async def serve(self, client_in, client_out):
        if self.cuts and self.stay_down:
            return client_out.close()
        server_in, server_out = await asyncio.open_connection("127.0.0.1", self.port)
        doomed = []

        async def pump(source, sink):
            with contextlib.suppress(ConnectionError):
                while data := await source.read(65_536):
                    if source is client_in and self.when and self.marker in data:
                        doomed.append(self.when)
                        self.when, self.cuts = None, self.cuts + 1
                    if doomed == ["before" if source is client_in else "after"]:
                        break
                    sink.write(data)
            client_out.close()
            server_out.close()

        return await asyncio.gather(pump(client_in, server_out), pump(server_in, client_out))


@pytest.fixture
async def cut_shard(postgres):
    url = (await fresh_store(postgres, SCHEMA)).url
    cutter = Cutter(urlsplit(url).port)
    server = await asyncio.start_server(cutter.serve, "127.0.0.1", 0)
    proxied = url.replace(f":{cutter.port}/", f":{server.sockets[0].getsockname()[1]}/")
    async with Database(Store(proxied), SCHEMA) as database:
        yield cutter, Shard(0, database, 60)
    server.close()


def commit_of(name, customer_id=None, key=None):
    """The name is also the address, which goes to the server as it is, where the record goes packed."""
    customer = Customer(customer_id or new_id("cus_", Clock()), "acct_1", 1, name=name, email=name)
    record = CustomerRecord("created", customer, source=Source.REQUEST, at_ms=1)
    return Commit((record,), key and KeyRow(key, b"fingerprint", customer.id, "req_1"))


@pytest.mark.parametrize("when", ["before", "after"])
async def test_an_uncertain_commit_is_retried_and_lands_once(cut_shard, when):
    cutter, shard = cut_shard
    cutter.when = when
    await asyncio.gather(shard.commit(commit_of("cut here", key=b"1")), shard.commit(commit_of("beside it")))
    assert (cutter.cuts, await shard.database.value("SELECT count(*) FROM log")) == (1, 2)


async def test_a_retry_does_not_take_anothers_commit_for_its_own(cut_shard):
    cutter, shard = cut_shard
    first = commit_of("first")
    await shard.commit(first)
    cutter.when = "after"
    with pytest.raises(StaleVersion):
        await shard.commit(commit_of("cut here", first.records[0].subject.id))


async def test_a_version_whose_predecessor_was_lost_is_refused_and_closes_the_shard(cut_shard):
    def version(seq):
        return Commit((replace(record, subject=replace(record.subject, seq=seq)),))

    _, shard = cut_shard
    [record] = commit_of("first").records
    await shard.commit(version(1))
    await shard.commit(version(2))
    assert await open_losses(shard.database) == []
    with pytest.raises(StoreClosed):
        await shard.commit(version(4))
    assert (await shard.database.value("SELECT max(seq) FROM log"), len(await open_losses(shard.database))) == (2, 1)


async def test_in_a_batch_that_was_in_doubt_each_commit_learns_its_own_fate(cut_shard):
    cutter, shard = cut_shard
    first = commit_of("first", key=b"taken")
    await shard.commit(first)
    cutter.when = "after"
    commits = [commit_of("cut here"), commit_of("stale", first.records[0].subject.id), commit_of("again", key=b"taken")]
    answers = await asyncio.gather(*map(shard.commit, commits), return_exceptions=True)
    assert ([answer and type(answer) for answer in answers], cutter.cuts) == ([None, StaleVersion, KeyTaken], 1)
    assert await shard.database.value("SELECT count(*) FROM log") == 2


async def test_a_commit_that_stays_in_doubt_is_not_reported_as_undone(cut_shard, monkeypatch):
    cutter, shard = cut_shard
    monkeypatch.setattr(shard_module, "COMMIT_RETRY_WINDOW_S", 0.5)
    cutter.when, cutter.stay_down = "after", True
    with pytest.raises(Uncertain):
        await shard.commit(commit_of("cut here"))
    with pytest.raises(Unavailable) as never_sent:
        await shard.commit(commit_of("while it is down"))
    assert not isinstance(never_sent.value, Uncertain)


async def test_a_conflict_fails_alone_and_leaves_nothing_behind(cut_shard):
    _, shard = cut_shard
    commits = [commit_of(str(number), key=bytes([min(number, 8)])) for number in range(10)]
    answers = await asyncio.gather(*map(shard.commit, commits), return_exceptions=True)
    assert (answers[:9], type(answers[9])) == ([None] * 9, KeyTaken)
    assert [await shard.database.value(f"SELECT count(*) FROM {table}") for table in ("log", "customers")] == [9, 9]


async def test_many_conflicts_in_a_batch_cost_two_more_statements(cut_shard, monkeypatch):
    _, shard = cut_shard
    first = replace(commit_of("first", key=b"taken"), callback_event="seen")
    await shard.commit(first)
    losers = [
        commit_of("stale", first.records[0].subject.id),
        commit_of("repeat", key=b"taken"),
        replace(commit_of("again"), callback_event="seen"),
    ]
    commits = [each for loser in losers * 5 for each in (loser, commit_of("fresh"))]
    statements, fetch = [], shard.database.fetch
    monkeypatch.setattr(shard.database, "fetch", lambda *query: statements.append(query) or fetch(*query))
    answers = await asyncio.gather(*map(shard.commit, commits), return_exceptions=True)
    assert [answer and type(answer) for answer in answers] == [StaleVersion, None, KeyTaken, None, EventSeen, None] * 5
    assert (len(statements), await shard.database.value("SELECT count(*) FROM customers")) == (3, 16)


async def test_an_id_that_lists_others_reads_none_of_them(cut_shard, monkeypatch):
    _, shard = cut_shard
    await asyncio.gather(*(shard.commit(commit_of(name, f"cus_{name}")) for name in "abc"))
    asked, fetch = [], shard.database.fetch
    monkeypatch.setattr(shard.database, "fetch", lambda sql, ids: asked.append(ids) or fetch(sql, ids))
    listing, plain = await asyncio.gather(*(shard.customer("acct_1", each) for each in ("cus_a cus_b", "cus_c")))
    assert (listing, plain.name, asked) == (None, "c", [" cus_c"])


async def test_a_damaged_record_fails_only_the_read_that_asked_for_it(cut_shard):
    _, shard = cut_shard
    await shard.commit(commit_of("sound", "cus_sound"))
    cut_short = pack(commit_of("damaged").records[0])[:-9]
    await shard.database.fetch("INSERT INTO log (object_id, seq, packed) VALUES ('cus_damaged', 1, $1)", cut_short)
    damaged, sound = await asyncio.gather(*map(shard.current, ("cus_damaged", "cus_sound")), return_exceptions=True)
    assert (type(damaged), sound.name) == (msgspec.DecodeError, "sound")
    assert await read_current(shard.database, ["cus_damaged", "cus_sound"]) == {"cus_sound": sound}
