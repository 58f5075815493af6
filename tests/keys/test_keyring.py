"""The keyring, on a key file and on SoftHSM."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pkcs11
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import structs
from pkcs11 import Attribute, KeyType, ObjectClass

from gateway.core.errors import Unavailable
from gateway.core.settings import KeyFile, SettingsError
from gateway.keys import BrokenSeal, Keyring, create_keys, hsm, open_keyring
from gateway.keys.file import FileBackend
from loadtests.harness.softhsm import softhsm_token

LABELS = {"cards": "seal", "codes": "seal", "prints": "mac"}


@pytest.fixture
def key_file(tmp_path):
    return KeyFile(str(tmp_path / "keys" / "cde.json"))


@pytest.fixture
def token(tmp_path, monkeypatch):
    return softhsm_token(tmp_path, monkeypatch)


@pytest.fixture(params=["key_file", "token"])
def keys(request):
    return request.getfixturevalue(request.param)


def ready(keys, mode="sandbox"):
    create_keys(keys, mode, LABELS)
    return open_keyring(keys, mode)


def import_key(token, label, key_type, secret, denied=()):
    """Puts a key of known value into the token, as an extractable one."""
    open_keyring(token, "sandbox")  # logs this process in
    with pkcs11.lib(token.module).get_token(token_label=token.token).open(rw=True) as session:
        attributes = {Attribute.CLASS: ObjectClass.SECRET_KEY, Attribute.KEY_TYPE: key_type, Attribute.VALUE: secret}
        attributes |= dict.fromkeys(denied, False)
        session.create_object(attributes | {Attribute.LABEL: label, Attribute.TOKEN: True, Attribute.EXTRACTABLE: True})


@pytest.mark.parametrize("plaintext", [b"", b"a:b", bytes(range(256)) * 100], ids=len)
@pytest.mark.parametrize("context", [b"", b"row 1"])
def test_a_sealed_value_opens_in_another_keyring_on_the_same_keys(keys, plaintext, context):
    sealed = ready(keys).seal("cards", plaintext, context)
    assert sealed.startswith(b"cards.1:")
    assert open_keyring(keys, "sandbox").unseal("cards", sealed, context) == plaintext


def test_sealing_twice_never_gives_the_same_bytes(keys):
    keyring = ready(keys)
    assert len({keyring.seal("cards", b"same", b"") for _ in range(50)}) == 50


def test_another_context_label_or_any_changed_byte_breaks_the_seal(keys):
    keyring = ready(keys)
    sealed = keyring.seal("cards", b"secret", b"row 1")
    flipped = [sealed[:at] + bytes([sealed[at] ^ 0x40]) + sealed[at + 1 :] for at in range(len(sealed))]
    wrong = [("cards", sealed, b"row 2"), ("codes", sealed, b"row 1"), ("codes", b"codes" + sealed[5:], b"row 1")]
    for case in wrong + [("cards", bad, b"row 1") for bad in (*flipped, sealed[:-1], sealed[:20], b"")]:
        with pytest.raises(BrokenSeal):
            keyring.unseal(*case)
    assert keyring.unseal("cards", sealed, b"row 1") == b"secret"


def test_creating_again_adds_only_what_is_missing(keys):
    assert create_keys(keys, "sandbox", {"prints": "mac"}) == ["prints"]
    before = open_keyring(keys, "sandbox").mac("prints", b"x")
    assert create_keys(keys, "sandbox", LABELS) == ["cards", "codes"]
    assert create_keys(keys, "sandbox", LABELS) == []
    assert open_keyring(keys, "sandbox").mac("prints", b"x") == before


def test_a_missing_key_says_what_to_run_and_works_once_it_is_made(keys):
    keyring = open_keyring(keys, "sandbox")
    with pytest.raises(SettingsError, match="tillgate keys init"):
        keyring.check(LABELS)
    create_keys(keys, "sandbox", LABELS)
    assert len(keyring.mac("prints", b"")) == 32


def test_a_key_serves_only_its_purpose(keys):
    with pytest.raises(SettingsError, match="no mac key cards"):
        ready(keys).mac("cards", b"x")


def test_the_file_and_the_hsm_both_use_standard_gcm_and_hmac(key_file, token):
    on_file = ready(key_file)
    secrets = {
        name: base64.b64decode(key["secret"]) for name, key in json.loads(Path(key_file.path).read_text()).items()
    }
    import_key(token, "tillgate.cards.1", KeyType.AES, secrets["cards.1"])
    import_key(token, "tillgate.prints.1", KeyType.GENERIC_SECRET, secrets["prints.1"])
    for keyring in (on_file, open_keyring(token, "sandbox")):
        sealed = keyring.seal("cards", b"secret", b"row").removeprefix(b"cards.1:")
        assert AESGCM(secrets["cards.1"]).decrypt(sealed[:12], sealed[12:], b"row") == b"secret"
        assert keyring.mac("prints", b"x") == hmac.digest(secrets["prints.1"], b"x", "sha256")


def test_the_key_file_is_private_and_concurrent_writers_lose_nothing(key_file):
    labels = [f"key{number}" for number in range(16)]
    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(lambda label: create_keys(key_file, "sandbox", {label: "mac"}), labels))
    path = Path(key_file.path)
    assert made == [[label] for label in labels]
    assert len(json.loads(path.read_text())) == 16
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_a_damaged_key_file_is_never_overwritten(tmp_path):
    (path := tmp_path / "keys.json").write_text('{"cards.1": ')
    with pytest.raises(SettingsError, match="damaged"):
        create_keys(KeyFile(str(path)), "sandbox", LABELS)
    assert path.read_text() == '{"cards.1": '


def test_live_mode_refuses_the_key_file(key_file):
    with pytest.raises(SettingsError, match="Live mode refuses a key file"):
        open_keyring(key_file, "live")
    with pytest.raises(SettingsError, match="Live mode refuses a key file"):
        create_keys(key_file, "live", LABELS)


def test_live_mode_takes_the_keys_that_it_makes_and_refuses_an_extractable_one(token):
    import_key(token, "another program's", KeyType.AES, bytes(32))
    ready(token, "live").check(LABELS)
    import_key(token, "tillgate.other.1", KeyType.AES, bytes(32))
    with pytest.raises(SettingsError, match=r"tillgate\.other\.1, which can be extracted"):
        open_keyring(token, "live")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pin": "not-the-pin"}, "refused the PIN"),
        ({"token": "absent"}, "`token`"),
        ({"module": "/absent"}, "`module`"),
    ],
)
def test_wrong_hsm_settings_name_the_cause(token, change, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        open_keyring(structs.replace(token, **change), "live")
    assert "not-the-pin" not in str(raised.value)


def test_an_hsm_restart_goes_unnoticed_and_an_outage_is_unavailable_until_it_ends(token, tmp_path, monkeypatch):
    monkeypatch.setattr(hsm, "BACKOFF_AFTER_FAULT_S", 0.05)
    keyring = ready(token)
    sealed = keyring.seal("cards", b"secret", b"")
    pkcs11.lib(token.module).reinitialize()
    assert keyring.unseal("cards", sealed, b"") == b"secret"

    pkcs11.lib(token.module).finalize()
    (tmp_path / "tokens").rename(tmp_path / "away")
    with pytest.raises(Unavailable):
        keyring.unseal("cards", sealed, b"")
    (tmp_path / "away").rename(tmp_path / "tokens")
    time.sleep(0.06)
    assert keyring.unseal("cards", sealed, b"") == b"secret"


def test_a_key_that_cannot_open_what_it_seals_fails_the_check(token):
    import_key(token, "tillgate.cards.1", KeyType.AES, bytes(32), denied=[Attribute.DECRYPT])
    with pytest.raises(SettingsError, match=r"does not let the key tillgate\.cards\.1 decrypt"):
        open_keyring(token, "sandbox").check({"cards": "seal"})


def test_a_backend_that_seals_with_a_nonce_of_its_own_fails_the_check(key_file):
    class OwnNonce(FileBackend):
        def encrypt(self, name, nonce, plaintext, context):
            return super().encrypt(name, bytes(len(nonce)), plaintext, context)

    ready(key_file)
    with pytest.raises(SettingsError, match="cannot open what it seals"):
        Keyring(OwnNonce(Path(key_file.path))).check(LABELS)


def secret_keys(token):
    session = hsm._shared_library(token.module).session(token)
    return {key.label: key for key in session.get_objects({Attribute.CLASS: ObjectClass.SECRET_KEY})}


def test_a_busy_key_is_copied_once_and_the_copy_is_neither_stored_nor_extractable(token, monkeypatch):
    monkeypatch.setattr(hsm, "RECHECK_KEY_S", 600)
    keyring = ready(token, "live")
    assert len({keyring.mac("prints", b"x") for _ in range(5)}) == 1
    assert {keyring.unseal("cards", keyring.seal("cards", b"secret", b""), b"") for _ in range(5)} == {b"secret"}
    copies = {label: key for label, key in secret_keys(token).items() if not key[Attribute.TOKEN]}
    assert copies.keys() == {"copy of tillgate.cards.1", "copy of tillgate.prints.1"}
    for copy in copies.values():
        assert (copy[Attribute.SENSITIVE], copy[Attribute.EXTRACTABLE]) == (True, False)
    sealed = keyring.seal("cards", b"secret", b"")
    assert open_keyring(token, "live").unseal("cards", sealed, b"") == b"secret"
    pkcs11.lib(token.module).reinitialize()
    assert {keyring.unseal("cards", sealed, b"") for _ in range(3)} == {b"secret"}


def test_a_copy_does_not_outlast_a_key_that_is_destroyed(token, monkeypatch):
    keyring, now = ready(token), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    sealed = keyring.seal("cards", b"secret", b"")
    assert {keyring.unseal("cards", sealed, b"") for _ in range(3)} == {b"secret"}
    secret_keys(token)["tillgate.cards.1"].destroy()
    now += hsm.RECHECK_KEY_S
    with pytest.raises(SettingsError, match="no seal key cards"):
        keyring.unseal("cards", sealed, b"")


def test_a_copy_does_not_outlast_a_key_that_is_replaced(token, monkeypatch):
    monkeypatch.setattr(hsm, "RECHECK_KEY_S", 600)
    keyring = ready(token)
    for _ in range(3):
        keyring.seal("cards", b"secret", b"")
    secret_keys(token)["tillgate.cards.1"].destroy()
    import_key(token, "tillgate.cards.1", KeyType.AES, bytes(32))
    with pytest.raises(SettingsError):
        keyring.mac("unknown", b"x")  # which looks for the keys again
    sealed = [keyring.seal("cards", b"secret", b"") for _ in range(3)]
    assert {open_keyring(token, "sandbox").unseal("cards", each, b"") for each in sealed} == {b"secret"}


def test_a_key_that_may_not_be_copied_works_all_the_same(token, monkeypatch):
    monkeypatch.setattr(hsm, "RECHECK_KEY_S", 600)
    import_key(token, "tillgate.cards.1", KeyType.AES, bytes(32), denied=[Attribute.COPYABLE])
    keyring = open_keyring(token, "sandbox")
    assert {keyring.unseal("cards", keyring.seal("cards", b"secret", b""), b"") for _ in range(3)} == {b"secret"}
    assert secret_keys(token).keys() == {"tillgate.cards.1"}
