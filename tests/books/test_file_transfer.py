"""Exchanging files in a local folder and over SFTP, and staging them for the bank's outbox."""

import pytest
from msgspec.structs import replace

from gateway.books.file_transfer.transport import open_folder
from gateway.books.payouts.sending.staging import open_staging
from gateway.core.errors import Unavailable
from gateway.core.settings import Bank, Folder, SettingsError
from tests.support.sftp import new_key, public, sftp_server


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "root").mkdir()
    return folder


@pytest.fixture
async def sftp(root, tmp_path):
    async with sftp_server(root, tmp_path / "key") as place:
        yield place


@pytest.fixture(params=["folder", "sftp"])
def place(request, root, sftp):
    return sftp if request.param == "sftp" else Folder(str(root))


async def test_only_plain_visible_files_are_listed_and_each_comes_whole(place, root, tmp_path):
    (root / "a.csv").write_bytes(content := bytes(range(256)) * 1_000)
    (root / ".b.csv.part").write_text("half")
    (root / "archive").mkdir()
    async with open_folder(place) as files:
        assert [(each.name, each.size) for each in await files.list()] == [("a.csv", len(content))]
        await files.fetch("a.csv", tmp_path / "copy")
        with pytest.raises(Unavailable, match="Cannot fetch gone from"):
            await files.fetch("gone", tmp_path / "other")
    assert (tmp_path / "copy").read_bytes() == content


async def test_a_staged_file_reaches_the_outbox_only_by_one_rename_and_never_a_missing_outbox(place, root):
    for name in ("out", "staging"):
        (root / name).mkdir()
    async with open_staging(Bank("Us", {}, replace(place, path=f"{place.path}/out"), "../staging")) as files:
        await files.stage("order.xml", b"pay")
        (root / "out").rmdir()  # so it was empty
        with pytest.raises(Unavailable, match="Cannot rename"):
            await files.deliver("order.xml")
        (root / "out").mkdir()
        await files.deliver("order.xml")
        assert (root / "out/order.xml").read_bytes() == b"pay"
        (root / "out/order.xml").unlink()
        await files.deliver("order.xml")
    assert list(root.glob("*/*")) == []


async def test_by_default_nothing_is_in_the_outbox_until_the_rename(place, root):
    (root / "out").mkdir()
    for content in (b"first", b"second"):
        async with open_staging(Bank("Us", {}, replace(place, path=f"{place.path}/out"))) as staging:
            await staging.stage("order.xml", content)
            assert (list((root / "out").iterdir()), staging.is_in_outbox) == ([], False)
            await staging.deliver("order.xml")
        assert [each.read_bytes() for each in (root / "out").iterdir()] == [content]
        (root / "out/order.xml").unlink()


async def test_an_outbox_with_nothing_beside_it_is_staged_in_only_where_the_settings_say(sftp, root):
    with pytest.raises(Unavailable, match=r"beside the outbox /\. Set `staging`"):
        async with open_staging(Bank("Us", {}, sftp)):
            pass
    assert list(root.iterdir()) == []
    async with open_staging(Bank("Us", {}, sftp, ".staging")) as staging:
        await staging.stage("order.xml", b"pay")
        assert ([each for each in root.iterdir() if each.is_file()], staging.is_in_outbox) == ([], True)
        await staging.deliver("order.xml")
    assert [each.name for each in root.rglob("*") if each.is_file()] == ["order.xml"]


async def test_a_server_is_trusted_only_with_one_of_the_named_host_keys(sftp):
    other = public(new_key())
    with pytest.raises(Unavailable, match="did not show a host key that is in host_keys"):
        async with open_folder(replace(sftp, host_keys=(other,))):
            pass
    async with open_folder(replace(sftp, host_keys=(other, *sftp.host_keys))) as files:
        assert await files.list() == []


async def test_a_wrong_login_or_setting_is_named(sftp, tmp_path):
    new_key().write_private_key(stranger := tmp_path / "stranger")
    for change, fault, message in (
        ({"private_key": str(stranger)}, Unavailable, "Cannot log in to sftp://127.0.0.1"),
        ({"private_key": str(tmp_path / "none")}, SettingsError, "cannot read the private_key"),
        ({"host_keys": ("SHA256:abc",)}, SettingsError, "each of host_keys must be like"),
        ({"path": "/none"}, Unavailable, "Cannot list sftp://127.0.0.1:[0-9]+/none"),
    ):
        with pytest.raises(fault, match=message):
            async with open_folder(replace(sftp, **change)) as files:
                await files.list()
