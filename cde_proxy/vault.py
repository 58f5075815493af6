"""The card vault: tokenises and seals each card on entry, and unseals it for one provider call at a time."""

import base64
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from adapters.interface import Card
from adapters.link import CardFacts
from cde_proxy import key_labels
from cde_proxy.security_codes import CODE_LIFETIME_MS, SecurityCodes
from gateway.core.batcher import Batcher
from gateway.core.clock import Clock, real_ms
from gateway.core.ids import new_id
from gateway.keys import Keyring
from gateway.storage.database import Database
from hotpath import card_brand

TEST_CARD_EXPIRY = 12, 2070
FINGERPRINT_BYTES = 10  # sixteen characters, as long as Stripe's

_INSERT = """
WITH noted AS (
    INSERT INTO recent_entries (token, method)
    SELECT * FROM unnest($1::text[], $4::text[]) AS entry (token, method) WHERE method <> ''
    ON CONFLICT DO NOTHING
)
INSERT INTO cards (token, sealed, code_until_ms)
SELECT * FROM unnest($1::text[], $2::bytea[], $3::bigint[])
ON CONFLICT DO NOTHING
"""
_SELECT = "SELECT token, sealed, code_until_ms FROM cards WHERE token = ANY(string_to_array($1, ' '))"
_TEST_TOKEN = "tok_test_"
_REAL_TIME = Clock()


class SealedCard(Struct, frozen=True, gc=False):
    token: str
    card: bytes
    code: bytes | None
    code_expected: bool  # a code may be in Redis, whether or not it could be read
    method: str = ""  # while it is being entered, the id that its payment method will have


class Vault:
    def __init__(
        self,
        database: Database,
        codes: SecurityCodes,
        keyring: Keyring,
        check_open: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._check_open = check_open
        self._database = database
        self._codes = codes
        self._keyring = keyring
        self._writes = Batcher(self._write)

    async def store(self, card: Card, merchant: str, method: str = "") -> CardFacts:
        return (await self.store_all({method: card}, merchant))[method]

    async def store_all(self, cards: Mapping[str, Card], merchant: str) -> dict[str, CardFacts]:
        """Both mappings are by the id that each card's payment method will have."""
        facts = {
            method: _facts(new_id("tok_", _REAL_TIME), card, self._fingerprint(card.number, merchant))
            for method, card in cards.items()
        }
        if self._check_open:
            await self._check_open()
        sealed = [replace(self._seal(facts[method].token, card), method=method) for method, card in cards.items()]
        await (self._writes.submit(sealed[0]) if len(sealed) == 1 else self._write(sealed))  # lone cards share a commit
        return facts

    async def seed(self, numbers: Mapping[str, str]) -> dict[str, CardFacts]:
        """Stores test cards. A token follows from its number, so doing it again adds nothing."""
        described, sealed = {}, []
        for name, number in numbers.items():
            card, fingerprint = Card(number, *TEST_CARD_EXPIRY), self._fingerprint(number, "")
            described[name] = _facts(_TEST_TOKEN + fingerprint, card, fingerprint)
            sealed.append(self._seal(described[name].token, card))
        await self._write(sealed)
        return described

    async def erase(self, tokens: list[str]) -> None:
        """A test card stays, since every merchant's methods share its token."""
        tokens = [token for token in tokens if not token.startswith(_TEST_TOKEN)]
        for token in tokens:
            self._codes.delete(token)
        await self._database.fetch("DELETE FROM cards WHERE token = ANY($1::text[])", tokens)
        if guard := self._database.guard:
            guard.note_write(self._database.name)

    async def read(self, tokens: list[str]) -> list[SealedCard | None]:
        rows = await self._database.fetch(_SELECT, " ".join(tokens).replace("\0", " "))  # a NUL would fail them all
        if self._check_open:
            await self._check_open()
        now_ms = real_ms()
        # Redis is asked only about cards entered a moment ago, so its outage does not even slow a saved card.
        codes = await self._codes.read([row[0] for row in rows if row[2] > now_ms])
        found = {}
        for token, card, until_ms in rows:
            code = codes.get(token)
            found[token] = SealedCard(token, card, code, until_ms > now_ms and (code is not None or not codes))
        return list(map(found.get, tokens))

    def unseal(self, sealed: SealedCard) -> Card:
        context = sealed.token.encode()
        number, month, year = self._keyring.unseal(key_labels.CARDS, sealed.card, context).decode().split()
        code = self._keyring.unseal(key_labels.CODES, sealed.code, context).decode() if sealed.code else None
        return Card(number, int(month), int(year), code)

    def _seal(self, token: str, card: Card) -> SealedCard:
        context, plaintext = token.encode(), f"{card.number} {card.exp_month} {card.exp_year}".encode()
        code = self._keyring.seal(key_labels.CODES, card.cvc.encode(), context) if card.cvc else None
        return SealedCard(token, self._keyring.seal(key_labels.CARDS, plaintext, context), code, code is not None)

    def _fingerprint(self, number: str, merchant: str) -> str:
        digest = self._keyring.mac(key_labels.FINGERPRINTS, f"{merchant} {number}".encode())
        return base64.b32encode(digest[:FINGERPRINT_BYTES]).decode()

    async def _write(self, cards: list[SealedCard]) -> list[None]:
        await self._codes.store({card.token: card.code for card in cards if card.code})
        until_ms = real_ms() + CODE_LIFETIME_MS
        await self._database.fetch(
            _INSERT,
            [card.token for card in cards],
            [card.card for card in cards],
            [until_ms if card.code else 0 for card in cards],
            [card.method for card in cards],
        )
        return [None] * len(cards)


def _facts(token: str, card: Card, fingerprint: str) -> CardFacts:
    number = card.number
    return CardFacts(token, card_brand(number), number[:6], number[-4:], card.exp_month, card.exp_year, fingerprint)
