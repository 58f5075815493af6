import pytest
from msgspec.structs import replace

from gateway.collections.segmentation import service as segmentation
from gateway.collections.segmentation.conformance import fixtures, implementations
from gateway.collections.segmentation.model import admission, allocation
from gateway.core.errors import Refusal
from gateway.core.http import json_response, listen
from gateway.dev.ports import HOST, free_block
from tests.support.collections import collections_service

NAMES = [*(f"F{n}" for n in range(1, 22)), "tie"]


async def failures(subject):
    verdicts = await fixtures.run(subject)
    assert [each.fixture for each in verdicts] == NAMES
    return {each.fixture: each.detail for each in verdicts if not each.passed}


async def test_the_library_passes():
    assert await failures(implementations.LibraryImplementation()) == {}


async def test_the_service_passes_and_gets_its_own_rule_version_back(postgres, monkeypatch):
    monkeypatch.setattr(segmentation, "POLL_S", 0.05)
    async with collections_service(postgres) as service:
        await service.activate("1.1", 9)
        async with implementations.open_remote(service.url, service.key) as subject:
            assert await failures(subject) == {}
        assert (await service.get("/v1/rule-versions/1.1"))["active"]
        with pytest.raises(Refusal, match="refused the key"):
            await implementations.open_remote(service.url, "wrong").__aenter__()


async def test_a_threshold_that_is_out_by_one_fails(monkeypatch):
    monkeypatch.setattr(admission, "table", lambda late: allocation.table(late + 1))
    assert await failures(implementations.LibraryImplementation()) == {
        "F13": "A.segment is 'EARLY', and should be 'LATE'"
    }


async def test_a_hash_of_other_bytes_fails(monkeypatch):
    monkeypatch.setattr(admission, "hash_of", repr)
    assert list(await failures(implementations.LibraryImplementation())) == ["F1"]


async def test_an_implementation_without_the_sequence_rule_or_the_tie_breaker_fails(monkeypatch):
    class Careless(implementations.LibraryImplementation):
        async def send(self, update):
            self._records = {name: replace(r, last=min(r.last, 100)) for name, r in self._records.items()}
            return await super().send(update)

        async def positions(self, queue):
            return {name: position for position, name in enumerate(self._records, 1)}

    assert {"F8", "tie"} <= (await failures(Careless())).keys()


async def test_answers_of_the_wrong_shape_fail_and_a_live_service_is_left_alone():
    answer, methods = {"sweep": "complete"}, []

    async def handler(request):
        methods.append(request.method)
        return json_response(answer)

    with free_block() as port:
        async with listen(f"{HOST}:{port}", handler):
            async with implementations.open_remote(f"http://{HOST}:{port}/", "key") as subject:
                assert list(await failures(subject)) == NAMES
            answer["mode"], methods[:] = "live", []
            with pytest.raises(Refusal, match="is live"):
                await implementations.open_remote(f"http://{HOST}:{port}", "key").__aenter__()
    assert methods == ["GET"]
