import re
import sys

import pytest
from commands import json_of, refusal_of
from programs import tracked, write
from recordings import Finding, Frame, Group, Site, State, dump
from soak_data import START, process

STACK = (
    Frame("/src/pool.cc", 7, "vendor::Pool::grow(unsigned long)", "/opt/lib/libvendor.so.1.2"),
    Frame("/app/models/loader.py", 3, "load"),
)
LEAK = Group(Site("device_memory", STACK, function="aclrtMalloc"), 2, 128)
MISUSE = Finding("double-release", "", {"misused": STACK}, "device_memory")
RULE = '[[suppress]]\nkind = "stream"\nreason = "Über"\n'
NARROW_RULE = RULE + 'function = "größer"\n'


def exited_with(path, *leaks, findings=()):
    return dump(State(process(state="exited"), START, leaks, findings), path)


@pytest.fixture
def excused(tmp_path):
    """Which of three leaks, as kind and function, a report with these options leaves out."""
    every = {("stream", "größer"), ("stream", "other"), ("event", "größer")}
    leaks = (Group(Site(kind, (Frame("a.py", 1, function),)), 1, 0) for kind, function in every)
    path = exited_with(tmp_path / "dump", *leaks)

    def excused(*options):
        left = json_of("report", path, *options)["leaks"]
        return every - {(leak["kind"], leak["stack"][0]["function"]) for leak in left}

    return excused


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
def test_what_a_rule_excuses(tmp_path, rule, excuses_leak, excuses_misuse):
    lines = ["[[suppress]]", *(f'{key} = "{value}"' for key, value in rule.items())]
    rules = write(tmp_path, "\n".join(lines), "rules")
    path = exited_with(tmp_path / "dump", LEAK, findings=(MISUSE,))
    report = json_of("report", path, "--suppressions", rules)
    assert (not report["leaks"], not report["findings"]) == (excuses_leak, excuses_misuse)


@pytest.mark.parametrize(
    "content",
    [
        NARROW_RULE.encode(),
        NARROW_RULE.replace("\n", "\r\n").encode("utf-8-sig"),
        NARROW_RULE.replace("[[", "[[tool.acl_guard.").encode(),
        NARROW_RULE.replace("[[", "[[tool.acl-guard.").encode(),
        'suppress = [{kind = "stream", reason = "Über", function = "größer"}]'.encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, excused, content):
    (tmp_path / "rules").write_bytes(content)
    assert excused("--suppressions", tmp_path / "rules") == {("stream", "größer")}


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
    path = exited_with(tmp_path / "dump", LEAK)
    assert re.search(complaint, refusal_of("report", path, "--suppressions", tmp_path / "rules"))


def test_the_nearest_project_decides_and_others_faults_are_not_ours(tmp_path, monkeypatch, excused):
    inner = tmp_path / "inner"
    inner.mkdir()
    monkeypatch.chdir(inner)
    (tmp_path / "pyproject.toml").write_text(RULE.replace("[[", "[[tool.acl_guard."), "utf-8")
    assert excused() == {("stream", "größer"), ("stream", "other")}
    (inner / "pyproject.toml").write_text("not TOML")
    assert excused() == set()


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
