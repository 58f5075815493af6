import os
from pathlib import Path

import pytest

from gateway.dev import writeback
from gateway.dev.writeback import Writeback

PAGE = bytes(8_192)


@pytest.fixture
def flushed(monkeypatch):
    """Each file's name, and the range of it that the kernel was told to write."""
    ranges, advise = [], os.posix_fadvise

    def recording(descriptor, start, length, advice):
        ranges.append((Path(f"/proc/self/fd/{descriptor}").readlink().name, start, length))
        advise(descriptor, start, length, advice)

    monkeypatch.setattr(os, "posix_fadvise", recording)
    monkeypatch.setattr(writeback, "LOOK_EVERY_BYTES", -1)
    return ranges


def test_only_what_files_have_grown_by_is_flushed_and_only_once(tmp_path, flushed):
    (database := tmp_path / "base/5").mkdir(parents=True)
    for name in ("grows", "stays", "shrinks", "goes"):
        (database / name).write_bytes(2 * PAGE)
    (tables := Writeback([tmp_path])).keep_up()
    for name, pages in (("grows", 5), ("shrinks", 1), ("new", 1)):
        (database / name).write_bytes(pages * PAGE)
    (database / "goes").unlink()
    tables.keep_up()
    tables.keep_up()
    assert sorted(flushed) == [("grows", 2 * len(PAGE), 3 * len(PAGE)), ("new", 0, len(PAGE))]


def test_a_cluster_that_is_missing_or_elsewhere_is_passed_over(tmp_path, flushed):
    Writeback([]).keep_up()
    Writeback([tmp_path / "missing"]).keep_up()
    assert flushed == []
