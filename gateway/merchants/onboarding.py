"""Creates merchants, sets their terms, and issues, rotates and revokes their keys."""

from collections.abc import Awaitable, Callable, Mapping

import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal, UsageError, no_such
from gateway.core.ids import new_id, shard_of
from gateway.core.settings import Settings, required
from gateway.merchants.credentials import CARD_ENTRY_SCOPE, Credential, KeyKind, digest_of, new_key
from gateway.merchants.merchant import Merchant, PayoutSchedule, Terms, validate_terms
from gateway.storage.business_time import read_clock
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from hotpath import holds_card_number

MAX_NAME_CHARS = 200

_EMPTIEST_SHARD = """
SELECT number FROM generate_series(0, $1 - 1) AS number
ORDER BY (SELECT count(*) FROM merchants WHERE shard = number), number LIMIT 1
"""


# Called inside each change's transaction, with the action, its subject and its details. It may refuse by raising.
AuditHook = Callable[[Connection, str, str, Mapping[str, object]], Awaitable[None]]


async def _no_audit(*_change: object) -> None:
    pass


class NewMerchant(Struct, frozen=True):
    id: str
    secret_key: str
    publishable_key: str


class IssuedKey(Struct, frozen=True):
    """The only time that a key can be seen."""

    id: str
    merchant: str
    key: str


async def create_merchant(
    control: Database,
    settings: Settings,
    name: str,
    audit: AuditHook = _no_audit,
    terms: Terms | None = None,
    lost_id: str | None = None,
) -> NewMerchant:
    """`lost_id` recreates a merchant that a restore lost. Its terms are unknown, so its payouts start paused."""
    name = name.strip()
    if not name.isprintable() or not 0 < len(name) <= MAX_NAME_CHARS or holds_card_number(name):
        raise Refusal(None, f"A merchant's name is 1 to {MAX_NAME_CHARS} printable characters, with no card number.")
    clock = await read_clock(control)
    async with control.transaction() as connection:
        await _lock_directory(connection)
        shards = len(required(settings.shards, "shards"))
        if lost_id is None:
            shard = await connection.fetchval(_EMPTIEST_SHARD, shards)
            merchant = new_id("acct_", clock, shard)
        else:
            merchant, terms = lost_id.strip(), Terms(payouts=PayoutSchedule("paused"))
            shard = await _shard_of_lost(connection, merchant, shards)
        await connection.execute(
            "INSERT INTO merchants VALUES ($1, $2, $3, $4)", merchant, shard, name, terms or Terms()
        )
        secret = await _insert_key(connection, settings, new_id("key_", clock), merchant, "secret", None)
        publishable = await _insert_key(connection, settings, new_id("key_", clock), merchant, "publishable", None)
        await audit(connection, "merchant.create", merchant, {"name": name, "keys": [secret.id, publishable.id]})
    return NewMerchant(merchant, secret.key, publishable.key)


async def list_merchants(control: Database) -> list[Merchant]:
    rows = await control.fetch("SELECT row_to_json(m) FROM merchants m ORDER BY id")
    return [msgspec.json.decode(body, type=Merchant) for (body,) in rows]


async def find_merchant(control: Database, merchant_id: str) -> Merchant:
    async with control.connection() as connection:
        return await _read_merchant(connection, merchant_id)


async def change_terms(
    control: Database, merchant_id: str, change: Callable[[Terms], Terms], audit: AuditHook
) -> Merchant:
    """New terms govern attempts made from now on."""
    async with control.transaction() as connection:
        await _lock_directory(connection)
        before = (await _read_merchant(connection, merchant_id)).terms
        validate_terms(terms := change(before))
        await connection.execute("UPDATE merchants SET terms = $2 WHERE id = $1", merchant_id, terms)
        await audit(connection, "merchant.set", merchant_id, {"before": before, "after": terms})
        return await _read_merchant(connection, merchant_id)


async def list_keys(control: Database, merchant_id: str) -> list[Credential]:
    await find_merchant(control, merchant_id)
    rows = await control.fetch("SELECT row_to_json(c) FROM credentials c WHERE merchant = $1 ORDER BY id", merchant_id)
    return [msgspec.json.decode(body, type=Credential) for (body,) in rows]


async def issue_key(
    control: Database, settings: Settings, merchant_id: str, kind: KeyKind, scopes: list[str] | None, audit: AuditHook
) -> IssuedKey:
    if kind == "publishable" and scopes is not None:
        _check_publishable_scopes(scopes)
    key_id = new_id("key_", await read_clock(control))
    async with control.transaction() as connection:
        await _read_merchant(connection, merchant_id)
        await audit(connection, "key.issue", merchant_id, {"key": key_id, "kind": kind, "scopes": scopes})
        return await _insert_key(connection, settings, key_id, merchant_id, kind, scopes)


async def rotate_key(
    control: Database, settings: Settings, key_id: str, overlap_ms: int, audit: AuditHook
) -> IssuedKey:
    """Issues a key of the same kind and scopes. The old one goes on working for the overlap."""
    clock = await read_clock(control)
    async with control.transaction() as connection:
        await _lock_directory(connection)
        old = await _read_credential(connection, key_id)
        if not old.works_at(clock.now_ms()):
            raise Refusal(None, f"{old.id} no longer works, so there is nothing to rotate. Issue a new key.")
        await connection.execute(
            "UPDATE credentials SET expires_ms = least(expires_ms, $2) WHERE id = $1",
            old.id,
            clock.now_ms() + overlap_ms,
        )
        scopes = None if old.scopes is None else sorted(old.scopes)
        new = await _insert_key(connection, settings, new_id("key_", clock), old.merchant, old.kind, scopes)
        await audit(connection, "key.rotate", old.merchant, {"key": old.id, "new": new.id, "overlap_ms": overlap_ms})
        return new


async def revoke_key(control: Database, key_id: str, audit: AuditHook) -> Credential:
    async with control.transaction() as connection:
        await _lock_directory(connection)
        credential = await _read_credential(connection, key_id)
        await connection.execute("UPDATE credentials SET revoked = true WHERE id = $1", credential.id)
        await audit(connection, "key.revoke", credential.merchant, {"key": credential.id})
        return await _read_credential(connection, credential.id)


async def change_scope(control: Database, key_id: str, scope: str, audit: AuditHook, *, granted: bool) -> Credential:
    """Changes a publishable key in place, since pages have it written into them."""
    async with control.transaction() as connection:
        await _lock_directory(connection)
        credential = await _read_credential(connection, key_id)
        if credential.kind != "publishable":
            raise Refusal(None, "A secret key's scopes are fixed. Issue another with `merchants keys issue --scope`.")
        _check_publishable_scopes([scope])
        scopes = [scope] if granted else None
        await connection.execute("UPDATE credentials SET scopes = $2 WHERE id = $1", credential.id, scopes)
        action = "key.grant" if granted else "key.withdraw"
        await audit(connection, action, credential.merchant, {"key": credential.id, "scopes": [scope]})
        return await _read_credential(connection, credential.id)


def _check_publishable_scopes(scopes: list[str]) -> None:
    if scopes != [CARD_ENTRY_SCOPE]:
        raise Refusal(None, f"The only scope that a publishable key takes is {CARD_ENTRY_SCOPE}.")


async def _shard_of_lost(connection: Connection, merchant_id: str, shards: int) -> int:
    shard = shard_of(merchant_id) if merchant_id.startswith("acct_") else None
    if shard is None or shard >= shards:
        raise UsageError("That is not the id of a merchant on one of these shards. Copy it from `restores recover`.")
    if await connection.fetchval("SELECT true FROM merchants WHERE id = $1", merchant_id):
        raise Refusal(None, f"{merchant_id} is not lost. To give it a key, run `merchants keys issue`.")
    return shard


async def _lock_directory(connection: Connection) -> None:
    await connection.execute("SELECT FROM directory_revision FOR UPDATE")


async def _read_merchant(connection: Connection, merchant_id: str) -> Merchant:
    body = await connection.fetchval("SELECT row_to_json(m) FROM merchants m WHERE id = $1", merchant_id)
    if body is None:
        raise no_such("merchant", merchant_id)
    return msgspec.json.decode(body, type=Merchant)


async def _read_credential(connection: Connection, id_or_key: str) -> Credential:
    """Takes the key itself too, since that is usually all that is known of a leaked one."""
    body = await connection.fetchval(
        "SELECT row_to_json(c) FROM credentials c WHERE id = $1 OR digest = $2",
        id_or_key if id_or_key.startswith("key_") else "",
        digest_of(id_or_key),
    )
    if body is None:
        raise no_such("key", id_or_key)
    return msgspec.json.decode(body, type=Credential)


async def _insert_key(
    connection: Connection, settings: Settings, key_id: str, merchant: str, kind: KeyKind, scopes: list[str] | None
) -> IssuedKey:
    key = new_key(kind, settings.mode, merchant)
    await connection.execute(
        "INSERT INTO credentials VALUES ($1, $2, $3, $4, $5, $6)",
        key_id,
        merchant,
        kind,
        digest_of(key),
        key[-4:],
        scopes,
    )
    return IssuedKey(key_id, merchant, key)
