"""The statements that the approvals key signs, and their verification. The scheme is ECDSA on P-256 with SHA-256.

A signature is the key's fingerprint, a colon, and r and s in base64. Each statement starts with its type, so that a
signature on one type is never valid for another.
"""

import base64
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from msgspec.structs import astuple

from gateway.core.settings import Settings, SettingsError
from gateway.events.approvals import Approval
from hotpath import canonical_json

PublicKeys = Mapping[str, ec.EllipticCurvePublicKey]  # by fingerprint

_SIGNATURE = re.compile(r"([a-z2-7]{16}):([A-Za-z0-9+/]{86}==)")
_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----")


def statement(kind: str, *parts: object) -> bytes:
    return canonical_json([f"tillgate {kind}", *map(str, parts)])


def approval_statement(approval: Approval) -> bytes:
    return statement("approval", *astuple(approval)[:-1])


def fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return base64.b32encode(digest[:10]).decode().lower()


def encode_signature(key: ec.EllipticCurvePublicKey, r_and_s: bytes) -> str:
    return f"{fingerprint(key)}:{base64.b64encode(r_and_s).decode()}"


def signature_error(signature: str, signed: bytes, keys: PublicKeys) -> str | None:
    """Why the signature is invalid, or None if it is valid."""
    if not (parts := _SIGNATURE.fullmatch(signature)):
        return "it is not signed"
    if parts[1] not in keys:
        return f"it is signed with the key {parts[1]}, which is not in the public_keys file of [approvals]"
    raw = base64.b64decode(parts[2])
    try:
        der = encode_dss_signature(int.from_bytes(raw[:32]), int.from_bytes(raw[32:]))
        keys[parts[1]].verify(der, signed, ec.ECDSA(SHA256()))
    except InvalidSignature:
        return "it is not what was signed"
    return None


def approval_error(approval: Approval, keys: PublicKeys, at_ms: int) -> str | None:
    """Why this approval does not authorise something done at that time, or None if it does."""
    if error := signature_error(approval.signature, approval_statement(approval), keys):
        return error
    if approval.proposer == approval.approver:
        return "its own proposer approved it"
    return "it had expired" if at_ms >= approval.expires_ms else None


def public_keys(settings: Settings) -> PublicKeys:
    """Read from a file and never from a store, whose writers could add their own. Empty with no [approvals]."""
    return {} if settings.approvals is None else read_public_keys(Path(settings.approvals.public_keys))


def read_public_keys(path: Path) -> PublicKeys:
    try:
        blocks = _PEM.findall(path.read_bytes())
        keys = [key for key in map(load_pem_public_key, blocks) if isinstance(key, ec.EllipticCurvePublicKey)]
    except OSError as error:
        raise SettingsError(
            f"Cannot read the approvals' public keys, {path}: {error.strerror}. `tillgate keys init` writes that file."
        ) from None
    except ValueError:
        keys = []
    if not keys:
        raise SettingsError(f"{path} is damaged, or holds no approvals key in PEM. Restore it from another host.")
    return {fingerprint(key): key for key in keys}


def publish_key(path: Path, key: ec.EllipticCurvePublicKey) -> None:
    """Adds to the file. The earlier keys stay, so that all they signed can still be verified."""
    if not path.exists() or fingerprint(key) not in read_public_keys(path):
        with path.open("ab") as file:
            file.write(
                b"\n%b\n%b"
                % (fingerprint(key).encode(), key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
            )
