import sys

import pytest
from programs import tracked, write

from acl_guard.analysis import suppressions
from acl_guard.analysis.suppressions import Suppression
from acl_guard.errors import InputError
from acl_guard.ledger.model import Finding, Frame, Group, Site

STACK = (
    Frame("/src/pool.cc", 7, "vendor::Pool::grow(unsigned long)", "/opt/lib/libvendor.so.1.2"),
    Frame("/app/models/loader.py", 3, "load"),
)
LEAK = Group(Site("device_memory", STACK, function="aclrtMalloc"), 2, 128)
MISUSE = Finding("double-release", "", {"misused": STACK}, "device_memory")
RULE = '[[suppress]]\nkind = "stream"\nreason = "Über"\n'


@pytest.mark.parametrize(
    ("rule", "excuses_leak", "excuses_misuse"),
    [
        ({"kind": "device_memory"}, True, False),
        ({"kind": "*_memory"}, True, False),
        ({"kind": "stream"}, False, False),
        ({"kind": "double-release"}, False, True),
        ({"kind": "double-release", "file": "loader.py"}, False, True),
        ({"kind": "double-release", "file": "other.py"}, False, False),
        ({"file": "models/loader.py"}, True, False),
        ({"file": "./models/"}, True, False),
        ({"file": "oader.py"}, False, False),
        ({"function": "load"}, True, False),
        ({"function": "aclrtMalloc"}, True, False),
        ({"function": "vendor::Pool::grow"}, True, False),
        ({"function": "load", "kind": "event"}, False, False),
        ({"library": "libvendor.so"}, True, False),
        ({"library": "/opt/lib/*"}, True, False),
        ({"library": "loader.py"}, False, False),
    ],
)
def test_what_a_rule_excuses(rule, excuses_leak, excuses_misuse):
    matches = Suppression(**rule).matches
    assert (matches(LEAK), matches(MISUSE)) == (excuses_leak, excuses_misuse)


@pytest.mark.parametrize(
    "content",
    [
        RULE.encode(),
        RULE.replace("\n", "\r\n").encode("utf-8-sig"),
        RULE.replace("[[", "[[tool.acl_guard.").encode(),
        RULE.replace("[[", "[[tool.acl-guard.").encode(),
        'suppress = [{kind = "stream", reason = "Über"}]'.encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "rules").write_bytes(content)
    assert suppressions.load(tmp_path / "rules") == [Suppression("stream", reason="Über")]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (RULE.encode("utf-16"), "as UTF-8 TOML"),
        (b"[[suppress]]\nkind = stream", "line 2"),
        (b"[[supress]]\nkind = 'stream'", r"no \[\[suppress\]\] table"),
        (b"[[tool.acl_guard.supress]]\nkind = 'stream'", "unknown key 'supress'"),
        (b"[suppress]\nkind = 'stream'", "write each suppression as a table"),
        (b"[[suppress]]\nfunc = 'load'", "unknown key 'func'"),
        (b"[[suppress]]\nkind = ['stream']", "needs a string for kind"),
        (b"[[suppress]]\nreason = 'known'", "would excuse everything"),
        (b"[[suppress]]\nkind = 'device-memory'", "unknown kind 'device-memory'"),
        (b"[[suppress]]\nkind = 'double-free'", "double-release"),
        pytest.param(b"a = " + b"[" * 100_000, "Cannot read", id="deep"),
        pytest.param(b"#" * (2 << 20), "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, complaint):
    (tmp_path / "rules").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        suppressions.load(tmp_path / "rules")


def test_the_nearest_project_decides_and_others_faults_are_not_ours(tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    (tmp_path / "pyproject.toml").write_text(RULE.replace("[[", "[[tool.acl_guard."), "utf-8")
    assert [rule.kind for rule in suppressions.discover(inner)] == ["stream"]
    (inner / "pyproject.toml").write_text("not TOML")
    assert suppressions.discover(inner) == []


def test_run_takes_both_sources_and_counts_what_they_excused(tmp_path):
    source = """
        from acl import rt
        rt.set_device(0)
        def warm_up():
            rt.malloc(64, 0), rt.malloc(64, 0)
        warm_up()
        rt.create_stream()
    """
    command = (tmp_path, sys.executable, write(tmp_path, source))
    write(tmp_path, '[[tool.acl_guard.suppress]]\nfunction = "warm_up"', "pyproject.toml")
    report = tracked(*command).report
    assert ([leak["kind"] for leak in report["leaks"]], report["suppressed"]) == (["stream"], 2)

    (tmp_path / "more.toml").write_text(RULE, "utf-8")
    done = tracked(*command, options=("--sim", "--suppressions", "more.toml"))
    assert done.returncode == 0
    assert done.stderr.splitlines()[0].endswith("; 3 suppressed")
