"""Settings that are spread over a folder, with their secrets in files of their own."""

from datetime import date

import pytest

from gateway.core.settings import SettingsError
from gateway.core.settings_file import load_settings


def test_a_folder_is_its_files_together_and_secrets_come_from_theirs(tmp_path):
    (tmp_path / "password").write_text("hunter2\n")
    (tmp_path / "a.toml").write_text(f'[[shards]]\nurl = "postgresql://me:${{file:{tmp_path}/password}}@db/shard"')
    (tmp_path / "b.toml").write_text(
        'mode = "live"\n[providers.r]\nadapter = "razorpay"\nbase_url = "https://bank.example"\n'
        "settlement.fetch_since = 2031-01-02"
    )
    settings = load_settings(tmp_path)
    assert settings.shards[0].url == "postgresql://me:hunter2@db/shard"
    assert settings.providers["r"].settlement.fetch_since == date(2031, 1, 2)
    (tmp_path / "c.toml").write_text('mode = "sandbox"')
    with pytest.raises(SettingsError, match=r"c\.toml: another file in that folder has mode too"):
        load_settings(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"\n", "is empty"), (b"\xff", "not text"), (b"hunter2", "length")]
)
def test_a_secret_that_cannot_be_used_is_named_and_never_quoted(tmp_path, content, cause):
    if content:
        (tmp_path / "secret").write_bytes(content)
    (tmp_path / "a.toml").write_text(f'mode = "live"\nlink.secret = "${{file:{tmp_path}/secret}}"')
    with pytest.raises(SettingsError, match=cause) as refusal:
        load_settings(tmp_path / "a.toml")
    assert "hunter2" not in str(refusal.value)
