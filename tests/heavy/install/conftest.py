"""Builds the package in each form, and installs it far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
VERSIONS = ("3.10", "3.11", "3.12", "3.13")
FORMS = ("wheel", "sdist", "git")
# Each form and each version at least once.
SPREAD = [("3.10", "sdist"), ("3.11", "git"), ("3.12", "sdist"), ("3.13", "wheel")]


def pytest_generate_tests(metafunc):
    if "installed" in metafunc.fixturenames:
        whole = [(version, form) for version in VERSIONS for form in FORMS]
        cases = whole if os.environ.get("WHOLE_MATRIX") else SPREAD
        metafunc.parametrize("installed", cases, ids="-".join, indirect=True, scope="session")


def must(*command, cwd, **variables):
    """The output of a command that has to succeed, with none of the test suite's settings."""
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("ACL_GUARD_RUNTIME", "PYTHONPATH")
    }
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def find_python(version):
    on_path = (Path(folder, f"python{version}") for folder in os.get_exec_path())
    from_pyenv = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    for python in (*from_pyenv, *on_path):
        if python.exists() and not subprocess.run([python, "-V"], capture_output=True).returncode:
            return python
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"No python{version} was found.")


class Environment:
    """A new virtual environment, in a folder whose name has a space."""

    def __init__(self, python, folder):
        self.folder = folder
        self.bin = folder / "my venv" / "bin"
        must(python, "-m", "venv", self.bin.parent, cwd=folder)

    def run(self, program, *arguments, **variables):
        return must(self.bin / program, *arguments, cwd=self.folder, **variables)

    def pip(self, *arguments):
        self.run("python", "-m", "pip", "--disable-pip-version-check", *arguments)

    def build_wheel(self, source):
        self.pip("wheel", "--no-deps", "--wheel-dir", "dist", source)
        (wheel,) = self.folder.glob("dist/*.whl")
        return wheel

    def install(self, requirement):
        self.pip("install", "--no-compile", requirement)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A repository with the working tree's files, committed or not."""
    copy = tmp_path_factory.mktemp("source")
    listing = must("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message=Copy"]):
        must("git", *words, cwd=copy)
    return copy


@pytest.fixture(scope="session")
def sdist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    must(sys.executable, "-m", "build", "--sdist", "--outdir", folder, source, cwd=folder)
    (archive,) = folder.glob("*.tar.gz")
    return archive


@pytest.fixture(scope="session")
def installed(request, source, sdist, tmp_path_factory):
    version, form = request.param
    environment = Environment(find_python(version), tmp_path_factory.mktemp(form))
    if form == "wheel":
        environment.install(environment.build_wheel(sdist))
    else:
        environment.install(sdist if form == "sdist" else f"git+{source.as_uri()}")
    yield environment
    shutil.rmtree(environment.folder)


@pytest.fixture(scope="session")
def fresh(tmp_path_factory):
    """An environment of this interpreter, with nothing in it yet."""
    return Environment(sys.executable, tmp_path_factory.mktemp("fresh"))


@pytest.fixture(scope="session")
def wheel(fresh, sdist):
    return fresh.build_wheel(sdist)
