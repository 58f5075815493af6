"""The vault's keys are rotated by the command, on SoftHSM, while this process goes on as a CDE does."""

import asyncio
import json

import msgspec

from adapters.interface import Card
from adapters.registry import connected_providers
from cde_proxy import key_rotation
from cde_proxy.credentials import ProviderAccounts, set_credentials
from cde_proxy.key_labels import KEY_LABELS
from cde_proxy.security_codes import SecurityCodes
from cde_proxy.vault import Vault
from gateway.core.settings import Cde, Provider, Settings
from gateway.keys import create_keys, open_keyring
from gateway.storage.cache import Cache
from gateway.storage.stores import vault_database, vault_schema
from loadtests.harness.servers import fresh_store
from loadtests.harness.softhsm import softhsm_token
from loadtests.harness.stack import tillgate

CARD = Card("5555555555554444", 3, 2040, "737")
GENERATIONS = """
SELECT array_agg(DISTINCT convert_from(substring(sealed FOR position(':' IN sealed) - 1), 'utf8'))
FROM (SELECT sealed FROM cards UNION ALL SELECT sealed FROM provider_credentials) AS everything
"""


async def test_every_card_opens_throughout_and_ends_under_the_new_key(postgres, redis_url, tmp_path, monkeypatch):
    keys = softhsm_token(tmp_path, monkeypatch)
    store = await fresh_store(postgres, vault_schema(Settings("sandbox")))
    providers = {"card": Provider("sandbox_card", "http://127.0.0.1:1")}
    settings = Settings("sandbox", vault=store, cde=Cde(redis_url, keys), providers=providers)
    (config := tmp_path / "tillgate.toml").write_bytes(msgspec.toml.encode(settings))
    create_keys(keys, "sandbox", KEY_LABELS)
    await set_credentials(settings, "card", {"secret": "first"})
    keyring = open_keyring(keys, "sandbox")
    async with vault_database(settings) as database, Cache(redis_url) as cache:
        vault = Vault(database, SecurityCodes(cache), keyring)
        accounts = ProviderAccounts(connected_providers(settings), database, keyring)
        tokens = [each.token for each in await asyncio.gather(*(vault.store(CARD, "acct_1") for _ in range(1_100)))]
        await database.fetch("UPDATE cards SET sealed = sealed || 'x' WHERE token = $1", damaged := tokens.pop())
        assert await key_rotation.prepare(settings) == await key_rotation.prepare(settings) == 2
        await accounts.refresh()
        assert keyring.sealing_generation == 1

        command = asyncio.create_task(
            asyncio.to_thread(tillgate, "keys", "rotate", "--json", "--config", config, check=False)
        )
        while not command.done():
            await accounts.refresh()
            tokens.append((await vault.store(CARD, "acct_1")).token)
            assert [vault.unseal(each) for each in await vault.read([tokens[0], tokens[-1]])] == [CARD, CARD]
            await asyncio.sleep(0.05)
        done = command.result()
        assert (done.returncode, json.loads(done.stdout)["unreadable"]) == (1, [damaged])
        await vault.erase([damaged])
        await accounts.refresh()
        assert await database.value(GENERATIONS) == ["cde-cards.2", "cde-credentials.2"]
        assert {vault.unseal(each) for each in await vault.read(tokens)} == {CARD}
        assert accounts.of("card").credentials == {"secret": "first"}
        assert await key_rotation.prepare(settings) == 3
