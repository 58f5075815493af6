"""Copies the control store's changes to the shards, and applies again those that a restore has undone.

Anybody who can write to a shard can forge a copy. So a copy grants an operator nothing unless the approvals key signed
it, never gives a merchant a key, and never undoes a revocation, whatever its time. Its other effects are shown to the
operators who reopen the store.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import asyncpg
import msgspec
from msgspec import Struct

from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.merchants.merchant import Terms
from gateway.operators import audit_trail, proposals
from gateway.operators.notary import credential_statement, roles_statement
from gateway.operators.operator import Operator, lock_operators
from gateway.operators.signatures import public_keys, signature_error
from gateway.storage.changes.copies import ChangeCopies, RecordedChange, adopt_copies, copy_changes, find_copies
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import open_losses
from gateway.storage.stores import control_database, shard_databases

# Every state that revokes a right, and then the latest. The latest alone will not do, because its time can be forged.
_STATES_TO_APPLY = """
SELECT subject, state FROM (
    SELECT subject, state, at_us, at_us = max(at_us) OVER (PARTITION BY subject) AS is_latest,
           ('true' IN (state->>'revoked', state->>'removed') OR state->>'expires_ms' IS NOT NULL) IS TRUE AS ends
    FROM changes WHERE store = '' AND kind = $1 AND subject = ANY($2::text[])
) AS states WHERE ends OR is_latest ORDER BY subject, ends DESC, at_us
"""
_ADD_OPERATOR = """
INSERT INTO operators (name, roles, founder, proposal, signature) SELECT $1, $2, $3, $4, $5
WHERE NOT EXISTS (SELECT FROM operators WHERE name = $1) RETURNING true
"""
_SET_ROLES = """
UPDATE operators SET roles = ARRAY(SELECT role FROM unnest($2::text[]) AS role WHERE $4 OR role = ANY(roles)),
                     signature = $3
WHERE name = $1 AND NOT removed AND (NOT roles <@ $2 OR ($4 AND roles <> $2)) RETURNING roles
"""
_REMOVE_OPERATOR = "UPDATE operators SET removed = true WHERE name = $1 AND NOT removed RETURNING true"
_ADD_CREDENTIAL = """
INSERT INTO operator_credentials SELECT $1::text, $2, false, $3
WHERE NOT EXISTS (SELECT FROM changes
                  WHERE store = '' AND kind = 'credential' AND subject = $1 AND state->>'revoked' = 'true')
ON CONFLICT DO NOTHING RETURNING true
"""
_REVOKE_CREDENTIAL = "UPDATE operator_credentials SET revoked = true WHERE digest = $1 AND NOT revoked RETURNING true"
_REVOKE_PASSKEY = "UPDATE passkeys SET revoked = true WHERE id = $1 AND NOT revoked RETURNING true"
_IS_UNDECIDED = "SELECT true FROM proposals WHERE id = $1 AND NOT EXISTS (SELECT FROM verdicts WHERE proposal = id)"
_TERMS = "SELECT terms FROM merchants WHERE id = $1"
_SET_MERCHANT = """
INSERT INTO merchants VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET terms = excluded.terms
WHERE merchants.terms::jsonb <> excluded.terms::jsonb RETURNING true
"""
_LIMIT_KEY = """
UPDATE credentials SET revoked = revoked OR $2, expires_ms = least(expires_ms, $3)
WHERE id = $1 AND (revoked OR $2, least(expires_ms, $3)) IS DISTINCT FROM (revoked, expires_ms)
RETURNING revoked, expires_ms
"""
_WITHDRAW_SCOPE = """
UPDATE credentials SET scopes = NULL WHERE id = $1 AND kind = 'publishable' AND scopes IS NOT NULL RETURNING true
"""
_STORE_POLICY = "INSERT INTO routing_policies (id, body) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
_DRAIN = "INSERT INTO routing_drains VALUES ($1) ON CONFLICT DO NOTHING RETURNING true"
_UNDRAIN = "DELETE FROM routing_drains WHERE provider = $1 RETURNING true"
_ADVANCE = "UPDATE business_clock SET generation = generation + 1, offset_ms = $1 WHERE offset_ms < $1 RETURNING true"
_MARK_RECOVERED = (
    "INSERT INTO recovered_losses (run) SELECT unnest($1::text[]::uuid[]) ON CONFLICT DO NOTHING RETURNING true"
)
# Sessions, links, elevations and enrolment codes may have been used or ended after the backup.
_END_SIGN_INS = """
WITH ended AS (UPDATE sessions SET ended = true WHERE NOT ended), links AS (DELETE FROM passkey_links),
     elevated AS (DELETE FROM elevations)
DELETE FROM enrolments RETURNING operator
"""
_APPEND_DONE = "UPDATE recovered_losses SET done = done || $2::text[] WHERE run = $1::text::uuid"
_DONE = "SELECT unnest(done) FROM recovered_losses WHERE run = ANY($1::text[]::uuid[])"


class ReapplyResult(Struct, frozen=True):
    copies: ChangeCopies
    done: list[str]  # a line for each change that has been applied again since the store was closed


class _OperatorState(Struct, frozen=True):
    roles: list[str]
    founder: int | None
    proposal: str | None
    removed: bool
    signature: str


class _CredentialState(Struct, frozen=True):
    operator: str
    revoked: bool
    signature: str


class _MerchantState(Struct, frozen=True):
    shard: int
    name: str
    terms: Terms


class _KeyState(Struct, frozen=True):
    merchant: str
    expires_ms: int | None
    revoked: bool
    scopes: list[str] | None = None


@contextlib.asynccontextmanager
async def open_shards(settings: Settings) -> AsyncIterator[list[Database]]:
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(each) for each in (shard_databases(settings) if settings.shards else ())]


async def copy_now(settings: Settings) -> None:
    """Call it after a change. It also raises the watermark, so that a restore to just before is detected."""
    try:
        async with control_database(settings) as control, open_shards(settings) as shards:
            while await copy_changes(settings, control, shards):
                pass
    finally:
        await detect_restores(settings)


async def reapply_if_closed(settings: Settings) -> ReapplyResult | None:
    """Call it before authenticating an operator. Safe to repeat, and a repeat reads any shard that was down."""
    async with control_database(settings, bulk=True) as control, open_shards(settings) as shards:
        if not (losses := await open_losses(control)):
            return None
        copies, ids = await find_copies(settings, control, shards, losses), [each.id for each in losses]
        async with control.transaction() as connection:
            await lock_operators(connection)
            await adopt_copies(connection, copies.changes)
            done = await _Reapplier(connection, settings).apply(copies.changes)
            if await connection.fetch(_MARK_RECOVERED, ids):
                for (name,) in await connection.fetch(_END_SIGN_INS):
                    done.append(f"The enrolment codes of {name} are void, since they may have been used.")
            await connection.execute(_APPEND_DONE, ids[0], done)
            return ReapplyResult(copies, list(dict.fromkeys(line for (line,) in await connection.fetch(_DONE, ids))))


def _differences(before: Terms, after: Terms) -> str:
    old, new = msgspec.to_builtins(before), msgspec.to_builtins(after)
    changed = [
        f"{name} from {json.dumps(old[name])} to {json.dumps(new[name])}" for name in new if new[name] != old[name]
    ]
    return f" changed in {', '.join(changed)}" if changed else ""


class _Reapplier:
    """Has a method for each kind of change, which applies one state and returns a line if that changed anything."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._keys = public_keys(settings)
        self._mode = settings.mode

    async def apply(self, changes: Sequence[RecordedChange]) -> list[str]:
        # In the order in which their rows refer to one another.
        kinds: list[tuple[str, Any, Callable[[str, Any], Awaitable[str | None]]]] = [
            ("clock", dict[str, int], self._clock),
            ("operator", _OperatorState, self._operator),
            ("credential", _CredentialState, self._credential),
            ("passkey", object, self._passkey),
            ("rejection", dict[str, str], self._rejection),
            ("merchant", _MerchantState, self._merchant),
            ("key", _KeyState, self._key),
            ("policy", dict[str, str], self._policy),
            ("drain", object, self._drain),
        ]
        done = []
        for kind, shape, apply in kinds:
            subjects = [each.subject for each in changes if each.kind == kind]
            for subject, state in await self._connection.fetch(_STATES_TO_APPLY, kind, subjects):
                await self._connection.execute("SAVEPOINT change")
                try:
                    if line := await apply(subject, msgspec.json.decode(state, type=shape)):
                        await audit_trail.record(
                            None, self._connection, f"store.reapply.{kind}", subject, {"done": line}
                        )
                        done.append(line)
                except (Refusal, KeyError, ValueError, asyncpg.DataError, asyncpg.IntegrityConstraintViolationError):
                    await self._connection.execute("ROLLBACK TO change")  # or one bad copy would lock everybody out
                    done.append(f"The copy of a change to the {kind} {subject!r} cannot be applied. Check it by hand.")
                await self._connection.execute("RELEASE change")
        return done

    async def _clock(self, _subject: str, state: dict[str, int]) -> str | None:
        if self._mode == "live":
            raise ValueError("only a sandbox's clock is ever advanced")
        return await self._line_if_changed("The sandbox's clock is forward again.", _ADVANCE, state["offset_ms"])

    async def _operator(self, name: str, state: _OperatorState) -> str | None:
        signed = not signature_error(state.signature, roles_statement(name, state.roles), self._keys)
        line, row = None, (name, state.roles, state.founder, state.proposal, state.signature)
        if signed and await self._connection.fetchval(_ADD_OPERATOR, *row):
            line = f"The operator {name} is added again, with these roles: {', '.join(state.roles)}."
        elif (
            roles := await self._connection.fetchval(_SET_ROLES, name, state.roles, state.signature, signed)
        ) is not None:
            line = f"The operator {name} has just these roles again: {', '.join(roles)}."
        if state.removed:
            return await self._line_if_changed(f"The operator {name} is removed again.", _REMOVE_OPERATOR, name)
        return line

    async def _credential(self, digest: str, state: _CredentialState) -> str | None:
        if state.revoked:
            return await self._line_if_changed(
                f"A credential of {state.operator} is revoked again.", _REVOKE_CREDENTIAL, digest
            )
        if signature_error(state.signature, credential_statement(state.operator, digest), self._keys):
            return None
        line = f"The newest credential of {state.operator} works again."
        return await self._line_if_changed(line, _ADD_CREDENTIAL, digest, state.operator, state.signature)

    async def _passkey(self, passkey: str, _state: object) -> str | None:
        return await self._line_if_changed(f"The passkey {passkey} is revoked again.", _REVOKE_PASSKEY, passkey)

    async def _rejection(self, proposal_id: str, state: dict[str, str]) -> str | None:
        if not await self._connection.fetchval(_IS_UNDECIDED, proposal_id):
            return None
        proposal, why = await proposals.find(self._connection, proposal_id), "A restore had undone its rejection."
        await proposals.record_verdict(self._connection, Operator(state["operator"], ()), proposal, why, approved=False)
        return f"The proposal {proposal_id} is rejected again."

    async def _merchant(self, merchant: str, state: _MerchantState) -> str | None:
        stored = await self._connection.fetchval(_TERMS, merchant)
        differences = _differences(msgspec.json.decode(stored or b"{}", type=Terms), state.terms)
        line = f"The merchant {merchant} is back, with the {'backed-up' if stored else 'default'} terms{differences}."
        return await self._line_if_changed(line, _SET_MERCHANT, merchant, state.shard, state.name, state.terms)

    async def _key(self, key: str, state: _KeyState) -> str | None:
        how = []
        if row := await self._connection.fetchrow(_LIMIT_KEY, key, state.revoked, state.expires_ms):
            how.append("is revoked again" if row["revoked"] else f"expires again, at {iso(row['expires_ms'])}")
        if not state.scopes and await self._connection.fetchval(_WITHDRAW_SCOPE, key):
            how.append("has its scope withdrawn again")
        return f"The key {key} of {state.merchant} {' and '.join(how)}." if how else None

    async def _policy(self, policy: str, state: dict[str, str]) -> str | None:
        return await self._line_if_changed(
            f"The routing policy {policy} is stored again.", _STORE_POLICY, policy, state["body"]
        )

    async def _drain(self, provider: str, state: object) -> str | None:
        how, sql = ("in service", _UNDRAIN) if state is None else ("drained", _DRAIN)
        return await self._line_if_changed(f"The provider {provider} is {how} again.", sql, provider)

    async def _line_if_changed(self, line: str, sql: str, *arguments: object) -> str | None:
        return line if await self._connection.fetchval(sql, *arguments) else None
