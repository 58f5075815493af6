import tomllib

import pytest

from gateway.core.settings import Pkcs11, SettingsError
from gateway.core.settings_file import load_settings
from gateway.dev.folder import State, read_state, write_json
from gateway.dev.plan import make_plan, read_own_settings, write_settings
from gateway.dev.ports import free_block

STATE = State("seed", shards=2)


def start(folder, port=8700, workers=None):
    own = read_own_settings(folder)
    plan = make_plan(folder, STATE, own, port, workers)
    write_json(folder / "state.json", STATE)
    write_settings(folder, plan, own)
    assert load_settings(folder / "tillgate.toml") == plan.settings
    return plan


def test_a_users_settings_survive_while_addresses_follow_the_port(tmp_path):
    (tmp_path / "tillgate.toml").write_text(
        """\ufeff
        payments = {first_inquiry_s = 60}
        api = {merchant_concurrency = 7, listen = "0.0.0.0:1"}
        cde.keys = {type = "pkcs11", module = "m", token = "t", pin = "p"}
        providers.mine = {adapter = "sandbox_card", base_url = "http://127.0.0.1:1"}
        """
    )
    start(tmp_path, 8700, workers=3)
    settings = start(tmp_path, 9700).settings
    assert (settings.payments.first_inquiry_s, settings.api.merchant_concurrency, settings.api.workers) == (60, 7, 3)
    assert settings.cde.keys == Pkcs11("m", "t", "p")
    assert settings.providers["mine"].base_url == "http://127.0.0.1:1"
    assert settings.api.listen == "127.0.0.1:9700"
    assert ":87" not in (tmp_path / "tillgate.toml").read_text()


def test_a_public_url_of_the_users_own_is_kept(tmp_path):
    (tmp_path / "tillgate.toml").write_text('payments.public_url = "https://pay.example"')
    start(tmp_path)
    assert start(tmp_path, 9700).settings.payments.public_url == "https://pay.example"


def test_comments_stay_when_no_value_changes(tmp_path):
    start(tmp_path)
    path = tmp_path / "tillgate.toml"
    path.write_text(text := path.read_text() + "# mine\n")
    start(tmp_path)
    assert path.read_text() == text


def test_a_moved_folder_uses_its_own_keys(tmp_path):
    (tmp_path / "a").mkdir()
    start(tmp_path / "a")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert start(moved).settings.cde.keys.path == str(moved / "keys/cde.keys")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('mode = "live"', "another installation"),
        ('control.url = "postgresql://a@b/c"', "another installation"),
        ("[api", "line 1|end of document"),
        ("api.wrokers = 2", "wrokers"),
        ("payments = 3", "payments"),
        ("dev.redis = 3", "dev.redis"),
    ],
)
def test_unusable_settings_are_refused_and_left_alone(tmp_path, text, cause):
    (tmp_path / "tillgate.toml").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        start(tmp_path)
    assert (tmp_path / "tillgate.toml").read_text() == text


def test_no_two_stores_or_roles_share_a_password(tmp_path):
    start(tmp_path)
    table = tomllib.loads((tmp_path / "tillgate.toml").read_text())
    urls = [url for store in (table["control"], table["vault"], *table["shards"]) for url in store.values()]
    urls += [table["api"]["redis"], table["cde"]["redis"]]
    assert len({url.split(":")[2].split("@")[0] for url in urls}) == 10


def test_lost_passwords_are_not_silently_made_anew(tmp_path):
    (tmp_path / "postgres").mkdir()
    with pytest.raises(SettingsError, match="is missing"):
        read_state(tmp_path)


def test_a_block_of_ports_is_not_chosen_twice(monkeypatch):
    with free_block() as first, free_block() as second:
        pass
    monkeypatch.setattr("gateway.dev.ports._BLOCKS", sorted([first, second]))
    with free_block() as one, free_block() as other:
        assert {one, other} == {first, second}
