"""Stores the versions of the posting rules, and the activations that put them in force. Both are append-only."""

from typing import Literal

from msgspec import Struct

from gateway.books.approvals.signed_approvals import signed_content_of_kind
from gateway.books.ledger.rules.rulebook import Rulebook, parse_rulebook, require_complete
from gateway.core.errors import Refusal
from gateway.core.logs import log
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

PROMOTION = "rules.promote"  # the kind of proposal

_ACTIVATIONS = """
SELECT number, version, activation.proposal, evidence FROM rule_activations AS activation
LEFT JOIN approvals ON approvals.proposal = activation.proposal AND done ORDER BY number DESC
"""
_VERSIONS = """
SELECT version, (extract(epoch FROM stored_at) * 1000)::bigint, CASE
    WHEN number IS NULL THEN 'unused' WHEN number <> ALL($1::integer[]) THEN 'unapproved'
    WHEN number = ($1::integer[])[1] THEN 'in force' ELSE 'replaced' END, proposal
FROM posting_rules LEFT JOIN (
    SELECT DISTINCT ON (version) * FROM rule_activations ORDER BY version, number = ANY($1::integer[]) DESC, number DESC
) AS latest USING (version)
ORDER BY stored_at, version
"""


class RulesVersion(Struct, frozen=True):
    version: str
    stored_ms: int
    state: Literal["unused", "in force", "replaced", "unapproved"]
    proposal: str | None  # the one that last put it in force


class RulesActivation(Struct, frozen=True):
    number: int
    version: str
    is_approved: bool


class _PromotedVersion(Struct, frozen=True):
    version: str


class RulebookCache:
    """Loads each version once."""

    def __init__(self, books: Database) -> None:
        self._books = books
        self._loaded: dict[str, Rulebook] = {}

    async def load(self, version: str) -> Rulebook:
        if version not in self._loaded:
            self._loaded[version] = await load(self._books, version)
        return self._loaded[version]


async def list_versions(books: Database, keys: PublicKeys) -> list[RulesVersion]:
    approved = [each.number for each in await list_activations(books, keys) if each.is_approved]
    return [RulesVersion(*row) for row in await books.fetch(_VERSIONS, approved)]


async def register(books: Database | Connection, rulebook: Rulebook) -> None:
    """Stores a version without putting it in force. Storing it again changes nothing."""
    require_complete(rulebook)
    await books.fetch(
        "INSERT INTO posting_rules (version, text) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        rulebook.version,
        rulebook.text,
    )


async def load(books: Database | Connection, version: str) -> Rulebook:
    rows = await books.fetch("SELECT text FROM posting_rules WHERE version = $1", version)
    if not rows:
        raise Refusal(None, f"No posting rules have the version {version}.")
    rulebook = parse_rulebook(rows[0][0])
    if rulebook.version != version:
        raise Refusal(None, f"The posting rules stored as {version} are not the ones that this version names.")
    return rulebook


async def last_activated(books: Database | Connection) -> str | None:
    """The latest activation's version, approved or not. None until the first poster has started."""
    rows = await books.fetch("SELECT version FROM rule_activations ORDER BY number DESC LIMIT 1")
    return rows[0][0] if rows else None


async def list_activations(books: Database | Connection, keys: PublicKeys) -> list[RulesActivation]:
    """Latest first, each with whether it is approved.

    Anyone with the books' password can insert a row, so every activation but the first needs a signed approval.
    """
    found = []
    for number, version, proposal, evidence in await books.fetch(_ACTIVATIONS):
        signed = evidence and signed_content_of_kind(evidence, PROMOTION, _PromotedVersion, keys)
        found.append(RulesActivation(number, version, number == 1 or signed == (proposal, _PromotedVersion(version))))
    return found


async def approved_version(books: Database | Connection, keys: PublicKeys) -> str:
    """The version in force, which the poster uses: that of the latest approved activation."""
    found = await list_activations(books, keys)
    if not found[0].is_approved:
        log.error("posting rules not used, because their approval is no good", version=found[0].version)
    return next(each.version for each in found if each.is_approved)


async def activate(books: Database | Connection, version: str, proposal: str | None) -> None:
    """Takes effect from the poster's next page. The caller has verified the proposal, which only the first lacks."""
    await books.fetch(
        """INSERT INTO rule_activations (number, version, proposal)
           SELECT coalesce(max(number), 0) + 1, $1, $2 FROM rule_activations""",
        version,
        proposal,
    )
