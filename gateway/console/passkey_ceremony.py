"""Enrolling a passkey and signing in with one: the two halves of each WebAuthn exchange."""

import hashlib
import secrets
from typing import Any
from urllib.parse import urlsplit

import msgspec
import webauthn
from msgspec import Struct
from webauthn.helpers import bytes_to_base64url, parse_authentication_credential_json
from webauthn.helpers.exceptions import WebAuthnException
from webauthn.helpers.structs import AuthenticatorSelectionCriteria, ResidentKeyRequirement, UserVerificationRequirement

from gateway.console.backend import Backend
from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.operators import passkeys, sessions

CHALLENGE_LIFETIME_MS = 5 * 60_000  # to find the key and touch it
_MALFORMED = (WebAuthnException, ValueError, KeyError, TypeError)  # the library lets these out of a damaged answer


class PasskeyMessage(Struct, frozen=True):
    link: str = ""
    challenge: str = ""
    answer: dict[str, Any] = {}


class PasskeyCeremony:
    """A challenge is sealed and not stored, so an unauthenticated request cannot make the console write."""

    def __init__(self, backend: Backend) -> None:
        self._control, self._signer, self._sealer = backend.control, backend.signer, backend.sealer
        self._origin = backend.section.public_url
        self._host = urlsplit(self._origin).hostname or ""

    async def offer(self, message: PasskeyMessage) -> object:
        """The options for enrolling if there is a link, and otherwise for signing in."""
        challenge = self._sealer.seal("challenge", [real_ms() + CHALLENGE_LIFETIME_MS, secrets.token_hex(16)])
        verified = UserVerificationRequirement.REQUIRED
        if message.link:
            async with self._control.connection() as connection:
                operator = await passkeys.operator_of_link(connection, self._signer, message.link, real_ms())
            options = webauthn.options_to_json(
                webauthn.generate_registration_options(
                    rp_id=self._host,
                    rp_name="Tillgate",
                    user_name=operator.name,
                    user_id=hashlib.sha256(operator.credential.encode()).digest(),
                    challenge=challenge.encode(),
                    authenticator_selection=AuthenticatorSelectionCriteria(
                        resident_key=ResidentKeyRequirement.REQUIRED, user_verification=verified
                    ),
                )
            )
        else:
            options = webauthn.options_to_json(
                webauthn.generate_authentication_options(
                    rp_id=self._host, challenge=challenge.encode(), user_verification=verified
                )
            )
        return {"challenge": challenge, "options": msgspec.Raw(options)}

    async def finish(self, message: PasskeyMessage) -> str:
        """The new session's secret."""
        expires_ms, nonce = self._sealer.unseal("challenge", message.challenge, tuple[int, str])
        if (now_ms := real_ms()) >= expires_ms:
            raise Refusal(None, "That took too long. Try again.", status=403)
        expected: dict[str, Any] = {
            "expected_challenge": message.challenge.encode(),
            "expected_rp_id": self._host,
            "expected_origin": self._origin,
            "require_user_verification": True,
        }
        passkey, sign_count = await (self._enrol if message.link else self._authenticate)(message, expected)
        return await sessions.begin(self._control, self._signer, passkey, nonce, sign_count, now_ms)

    async def _enrol(self, message: PasskeyMessage, expected: dict[str, Any]) -> tuple[passkeys.Passkey, int]:
        try:
            registration = webauthn.verify_registration_response(credential=message.answer, **expected)
        except _MALFORMED as error:
            raise _rejected(error) from None
        passkey_id = bytes_to_base64url(registration.credential_id)
        await passkeys.enrol(
            self._control, self._signer, message.link, passkey_id, registration.credential_public_key, real_ms()
        )
        return await passkeys.verified_passkey(self._control, self._signer, passkey_id), registration.sign_count

    async def _authenticate(self, message: PasskeyMessage, expected: dict[str, Any]) -> tuple[passkeys.Passkey, int]:
        try:
            answer = parse_authentication_credential_json(message.answer)
            passkey = await passkeys.verified_passkey(self._control, self._signer, bytes_to_base64url(answer.raw_id))
            return passkey, webauthn.verify_authentication_response(
                credential=answer,
                credential_public_key=passkey.public_key,
                credential_current_sign_count=passkey.sign_count,
                **expected,
            ).new_sign_count
        except _MALFORMED as error:
            raise _rejected(error) from None


def _rejected(error: Exception) -> Refusal:
    return Refusal(None, f"The passkey's answer was not accepted: {error}", status=403)
