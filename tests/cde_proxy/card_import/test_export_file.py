"""Decrypting an export with the real GnuPG."""

import random

import pytest

from adapters.settlement import UnreadableFile
from cde_proxy.card_import import export_file
from cde_proxy.card_import.export_file import ExportFile
from tests.support.card_exports import gnupg

PLAINTEXT = random.Random(0).randbytes(100_000).hex().encode()


@pytest.fixture
def opened(gpg, tmp_path, monkeypatch):
    monkeypatch.setenv("GNUPGHOME", str(gpg.home))
    monkeypatch.setattr(export_file, "BLOCK_BYTES", 4_096)
    (path := tmp_path / "export").touch()
    with path.open("rb") as file:

        def open_with(content):
            path.write_bytes(content)
            return ExportFile(file)

        yield open_with


def verified(export):
    with export.verifying() as stream:
        return stream.read()


@pytest.mark.parametrize("options", [(), ("--armor",), ("-z", "0"), ("--sign", "--local-user", "import")])
def test_both_readings_give_the_plaintext(options, gpg, opened):
    export = opened(gpg.encrypt(PLAINTEXT, *options))
    assert export.is_encrypted
    assert verified(export) == PLAINTEXT
    with export.reading() as stream:
        assert stream.read() == PLAINTEXT


@pytest.mark.parametrize("options", [("-z", "0"), (), ("--armor",)])
def test_a_file_that_is_altered_or_cut_short_fails_even_if_only_its_start_is_read(options, gpg, opened):
    whole = gpg.encrypt(PLAINTEXT, *options)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (len(whole) // 2, len(whole) - 60)]
    for damaged in (*flipped, whole[: len(whole) // 2], whole[:-60], whole[:50], whole + whole):
        with pytest.raises(UnreadableFile, match="damaged or cut short"), opened(damaged).verifying() as stream:
            stream.read(10)


def test_damage_is_reported_in_place_of_the_nonsense_that_it_caused(gpg, opened):
    export = opened(gpg.encrypt(PLAINTEXT, "-z", "0")[:-1])
    with pytest.raises(UnreadableFile, match="damaged or cut short"), export.verifying():
        raise UnreadableFile("This is not CSV.")


def test_no_option_of_the_user_waives_the_integrity_check(gpg, opened):
    unprotected = gpg.encrypt(PLAINTEXT, "--rfc2440", "--cipher-algo", "AES")
    (options := gpg.home / "gpg.conf").write_text("ignore-mdc-error\n")
    try:
        assert gpg.run("--decrypt", input=unprotected) == PLAINTEXT
        with pytest.raises(UnreadableFile, match="integrity check"):
            verified(opened(unprotected))
    finally:
        options.unlink()


def test_the_second_reading_gives_no_byte_that_the_first_did_not_pass(gpg, opened):
    verified(export := opened(gpg.encrypt(PLAINTEXT)))
    opened(gpg.encrypt(PLAINTEXT[:50_000] + b"x" + PLAINTEXT[50_001:]))
    given = b""
    with pytest.raises(UnreadableFile, match="changed"), export.reading() as stream:
        while part := stream.read1():
            given += part
    assert given == PLAINTEXT[: 50_000 // 4_096 * 4_096]


def test_a_message_that_is_only_wrapped_does_not_pass_as_encrypted(gpg, opened):
    with pytest.raises(UnreadableFile, match="is not encrypted"):
        verified(opened(gpg.run("--armor", "--store", input=PLAINTEXT)))
    assert not opened(gpg.run("--store", input=PLAINTEXT)).is_encrypted
    assert not any(opened(text.encode()).is_encrypted for text in ("id,name", "\ufeff{}", "Émis le 2 mai\nid"))


def test_a_missing_key_and_a_wrong_passphrase_are_named(gpg, opened):
    with gnupg() as stranger, pytest.raises(UnreadableFile, match=r"encrypted to the key [0-9A-F]{16}, which"):
        verified(opened(stranger.encrypt(PLAINTEXT)))
    gpg.make_key("guarded", "right horse")
    export = opened(gpg.encrypt(PLAINTEXT, to="guarded"))
    for export.passphrase in (b"", b"wrong horse"):
        with pytest.raises(UnreadableFile, match="passphrase is wrong or missing"):
            verified(export)
    export.passphrase = b"right horse"
    assert verified(export) == PLAINTEXT
