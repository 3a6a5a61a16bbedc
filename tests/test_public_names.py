"""Tests reach the package only through its documented names, or through support/internals.py."""

import re
from pathlib import Path

import pytest

import acl_guard as ag

TESTS = Path(__file__).parent
EXEMPT = {TESTS / "support/internals.py", Path(__file__)}

# Each of these modules, and the names in it that are public. None is any without an underscore.
PUBLIC = {
    "acl_guard": [*ag.__all__, "__version__", "__file__", "__all__"],
    "acl_guard.sim": None,
    "acl_guard.testing": ag.testing.__all__,
    "acl_guard.testing.plugin": [],  # pytest's entry point.
    "acl_guard.preflight": ag.preflight.__all__,
    "acl_guard.cli": ["main"],
    "acl_guard.ledger": ["recording"],
    "acl_guard.ledger.recording": [
        "History", "Recorder", "dump", "find", "history", "is_recording", "load",
    ],
}  # fmt: skip

# Text is searched, and not syntax, since many tests hold a program in a string.
FROM_IMPORT = re.compile(r"\bfrom (_?acl_guard[\w.]*) import (\([^)]*\)|[\w, ]+)")
DOTTED = re.compile(
    r"(?:(?<=import )_|(?<![\w.]))(?:acl_guard|ag)(?:\.\w+)+|(?<=import )_acl_guard"
)
# The wheel's dist-info folder, and an attribute that a test sets.
NOT_NAMES = {"acl_guard.dist", "ag.unfinished"}


def is_public(name):
    module, *rest = re.sub(r"^ag\b", "acl_guard", name).split(".")
    while rest and f"{module}.{rest[0]}" in PUBLIC:
        module += f".{rest.pop(0)}"
    if module not in PUBLIC or any(re.match("_[a-z]", part) for part in rest):
        return False
    return not rest or PUBLIC[module] is None or rest[0] in PUBLIC[module]


def private_names(source):
    names = set(DOTTED.findall(source))
    for module, imported in FROM_IMPORT.findall(source):
        parts = filter(None, map(str.split, imported.strip("()").split(",")))
        names |= {f"{module}.{words[0]}" for words in parts}
    return sorted(name for name in names - NOT_NAMES if not is_public(name))


def test_no_other_file_names_anything_private():
    files = set(TESTS.rglob("*.py")) - EXEMPT
    found = {str(path.relative_to(TESTS)): private_names(path.read_text()) for path in files}
    assert "conftest.py" in found
    assert {file: names for file, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from acl_guard.runtime import loader",
        "from acl_guard import sim, units",
        "from acl_guard.ledger import (\n    recording,\n    host as other,\n)",
        "from acl_guard.ledger.recording import Writer",
        "from acl_guard.testing import gate",
        "import acl_guard.guards.pool",
        "import _acl_guard",
        "from _acl_guard._core import lib",
        "program = 'import os; from acl_guard.cli import run'",
        "monkeypatch.setattr('acl_guard.guards.pool.LIMIT', 1)",
        "ag.sim._library()",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source)
