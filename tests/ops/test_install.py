"""Stepward installed outside the checkout. Its dependencies are borrowed, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.fleet import ROOT

FOLDERS = ["models", "producers", "stepward", "workers"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, cwd):
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("STEPWARD_", "GOOGLE_", "GEMINI_", "GIT_", "PYTHONPATH"))
    }
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What the image is built from, too."""
    copy = tmp_path_factory.mktemp("source")
    kept = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for name in kept:
        if name in FOLDERS:
            shutil.copytree(ROOT / name, copy / name, True, shutil.ignore_patterns("__pycache__", ".*"))
        else:
            shutil.copy(ROOT / name, copy)
    return copy


def files(root, folders):
    return {
        str(Path(folder, name).relative_to(root)).removeprefix("stepward/"): Path(folder, name).read_bytes()
        for top in folders
        for folder, _, names in os.walk(root / top)
        for name in names
        if not name.endswith(".pyc")
    }


def install(folder, what, source):
    venv.create(folder / "env", symlinks=True)
    [packages] = (folder / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "env/bin/python"
    run(python, "-m", "pip", "install", *OFFLINE, "--no-compile", "--ignore-installed", what, cwd=folder)
    assert [path.name for path in packages.iterdir() if path.is_dir() and not path.suffix] == ["stepward"]
    place = run(python, "-c", "import stepward.workers; print(stepward.workers.__file__)", cwd=folder)
    assert Path(place.strip()).is_relative_to(packages)
    assert files(packages / "stepward", ["."]) == files(source, FOLDERS)
    return folder / "env/bin/stepward"


def test_the_wheel_holds_every_file_and_runs_the_demo(source, tmp_path):
    shutil.copytree(source, tmp_path / "build", symlinks=True)
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "./build", cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    assert "completed" in run(install(tmp_path, wheel, source), "demo", cwd=tmp_path)


def test_a_git_url_installs_the_same_files_and_runs_the_demo(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository", symlinks=True)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *command, cwd=repository)
    stepward = install(tmp_path, f"git+{repository.as_uri()}", source)
    assert "up to date" in run(stepward, "migrate", cwd=tmp_path)
    assert "completed" in run(stepward, "demo", cwd=tmp_path)


def test_every_dependency_and_each_of_theirs_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines[1:])}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = (project["dependencies"], *project["optional-dependencies"].values())
    wanted, seen = [Requirement(each) for group in groups for each in group], set()
    while wanted:
        one = wanted.pop()
        assert pins[canonicalize_name(one.name)] in one.specifier, one
        if str(one) not in seen:
            seen.add(str(one))
            extras = [{"extra": extra} for extra in ("", *one.extras)]
            inner = map(Requirement, requires(one.name) or [])
            wanted += [each for each in inner if not each.marker or any(map(each.marker.evaluate, extras))]
