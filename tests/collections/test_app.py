from tests.support.collections import collections_service


async def test_only_the_collections_key_opens_the_service(postgres):
    async with collections_service(postgres) as service:
        for given in ("", "Bearer wrong", f"Token {service.key}"):
            status, body = await service.call("GET", "/v1/nothing", headers={"Authorization": given})
            assert (status, "key" in body["error"]["message"]) == (401, True)
        assert (await service.call("GET", "/v1/nothing"))[0] == 404
