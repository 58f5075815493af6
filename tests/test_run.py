"""`./run`, on a miniature project so that each build takes seconds."""

import os
import shutil
import subprocess

from loadtests.harness.stack import ROOT

PYPROJECT = """
[build-system]
requires = ["setuptools", "Cython"]
build-backend = "setuptools.build_meta"
[project]
name = "miniature"
version = "1"
scripts = {tillgate = "hotpath.answer:main"}
[tool.setuptools]
packages = ["hotpath"]
"""


def test_run_builds_once_keeps_stdout_clean_and_rebuilds_a_changed_pyx(tmp_path):
    project = tmp_path / "a checkout"
    (project / "hotpath").mkdir(parents=True)
    for name in ("run", "setup.py", "constraints.txt"):
        shutil.copy(ROOT / name, project)
    (project / "pyproject.toml").write_text(PYPROJECT)
    (project / "hotpath/__init__.py").touch()
    source = project / "hotpath/answer.pyx"
    source.write_text("import os, sys\ndef main():\n    print('one', sys.argv[1:], os.getcwd())\n    return 3\n")

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([project / "run", "a b", "--json"], cwd=tmp_path, text=True, **pipes)

    together = [start(), start()]
    outputs, errors = zip(*(process.communicate() for process in together), strict=True)
    assert outputs == (f"one ['a b', '--json'] {tmp_path}\n",) * 2, errors
    assert [process.returncode for process in together] == [3, 3]
    assert "".join(errors).count("Building") == 1
    assert start().communicate() == (outputs[0], "")

    source.write_text(source.read_text().replace("one", "two"))
    os.utime(source, (1e9, 1e9))  # as an older commit's file may be dated
    assert start().communicate()[0].startswith("two ")
