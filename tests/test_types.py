"""What editors and type checkers see is what the package has."""

import ast
import sys
from pathlib import Path

import internals
import jedi
import pytest

import acl_guard as ag

PACKAGE = Path(ag.__file__).parent


def completions(source):
    # Jedi cannot read through the loader of an editable install, so it gets a Python without that.
    python = jedi.create_environment(Path(sys.executable).resolve())
    script = jedi.Script(source, project=jedi.Project(PACKAGE.parent), environment=python)
    return {completion.name for completion in script.complete()}


def test_an_editor_completes_every_public_name():
    assert completions("import acl_guard\nacl_guard.") >= set(ag.__all__)
    assert completions("import acl_guard as ag\nag.DeviceBuffer(8).") >= {"close", "copy_from"}
    assert completions("import acl_guard as ag\nwith ag.Stream() as s: s.") >= {"wait_stream"}


def test_the_stub_has_just_the_public_names():
    imports = ast.parse((PACKAGE / "__init__.pyi").read_text()).body
    named = {node.names[0].asname for node in imports if isinstance(node, ast.ImportFrom)}
    assert named == set(ag.__all__)


@pytest.mark.parametrize("stub", ["_native.pyi", "_native_ledger.pyi"])
def test_the_binding_has_all_that_its_stubs_declare(stub):
    nodes = list(ast.walk(ast.parse((PACKAGE / "runtime" / stub).read_text())))
    names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    names |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign)}
    declared = {name for name in names if name.lower().startswith("ag_")}
    assert len(declared) > 20
    assert declared <= set(dir(internals.lib))


def test_the_types_that_public_functions_return_are_public(device):
    with ag.EventPool() as pool, ag.DeviceBuffer(8):
        snapshot = ag.snapshot()
        group = snapshot.by_site()[0]
        results = [device.limits, device.memory_info(), pool.stats(), group, group.site]
        results += [group.stack[0], snapshot.coverage, snapshot.process, snapshot.devices[0]]
        for result in [*results, snapshot.calls[0]]:
            assert getattr(ag, type(result).__name__) is type(result)
