import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from loadtests.harness.stack import ROOT, Stack

PACKAGES = ("hotpath", "adapters", "cde_proxy", "gateway")
GENERATED = ("__pycache__", "*.so", "*.c")
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def copied_by_the_dockerfile():
    return [name for names in re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.M) for name in names.split()]


def test_the_image_gets_all_the_source_and_nothing_else_and_does_not_run_as_root():
    let_in = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    assert set(PACKAGES) < set(copied_by_the_dockerfile()) == set(let_in)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r'"\.\[(.+)\]"', DOCKERFILE)[0].split(",")) == extras.keys() - {"test", "lint"}
    assert re.search(r"^USER [1-9]", DOCKERFILE.rpartition("\nFROM ")[2], re.M)


@pytest.mark.timeout(400)
def test_a_wheel_built_from_the_sdist_is_whole_and_takes_a_payment(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "venv"
    copied = copied_by_the_dockerfile()
    for package in (name for name in copied if (ROOT / name).is_dir()):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns(*GENERATED))
    expected = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in (name for name in copied if (ROOT / name).is_file()):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", source], check=True, env=os.environ | {"CFLAGS": "-O0"}
    )
    [wheel] = source.glob("dist/*.whl")
    assert expected - set(zipfile.ZipFile(wheel).namelist()) == set()

    # The dependencies are borrowed from this environment. Its link to the checkout is not followed.
    venv.create(installed, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", installed / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", wheel], check=True)
    [site] = installed.glob("lib/*/site-packages")
    Path(site, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    (tmp_path / "gateway").mkdir()  # the user's own modules must not be taken for ours
    (tmp_path / "gateway/__init__.py").write_text("raise SystemExit('wrong gateway')")
    with Stack(command=[installed / "bin/tillgate"], cwd=tmp_path, env={"PYTHONPATH": ""}) as stack:
        params = {"amount": 1099, "currency": "usd", "payment_method": "pm_card_visa", "confirm": True}
        assert stack.client().v1.payment_intents.create(params).status == "succeeded"


def test_every_dependency_is_pinned_and_no_pin_is_a_url():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + [text for extra in project["optional-dependencies"].values() for text in extra]
    waiting, needed = [Requirement(text) for text in declared], set()
    while waiting:
        requirement = waiting.pop()
        if (name := canonicalize_name(requirement.name)) not in needed:
            needed.add(name)
            for further in map(Requirement, metadata.requires(name) or ()):
                extras = ("", *requirement.extras)
                if not further.marker or any(further.marker.evaluate({"extra": extra}) for extra in extras):
                    waiting.append(further)
    assert needed - {canonicalize_name(line.partition("==")[0]) for line in lines} == set()
