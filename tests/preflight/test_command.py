import json
import subprocess
import sys

import programs
import pytest
from cluster_dumps import FORMS, device_info
from rank_tables import rank_table

from acl_guard import preflight
from acl_guard.cli import main

COMMAND = [sys.executable, "-m", "acl_guard", "preflight"]


@pytest.mark.parametrize(
    ("content", "verdict", "status"),
    [
        (rank_table(), "ready", 0),
        ({"status": "initializing"}, "wait", 1),
        (rank_table() | {"server_count": "5"}, "blocked", 1),
        ("not a table", "unknown", 3),
    ],
)
def test_exit_code_and_json_follow_the_verdict(save, capsys, content, verdict, status):
    assert main(["preflight", "--rank-table", str(save(content)), "--json"]) == status
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == verdict
    assert [(c["name"], c["verdict"]) for c in report["checks"]] == [("rank_table", verdict)]


def test_each_check_has_a_line_and_the_worst_decides(save, tmp_path, capsys):
    options = ["--rank-table", save(rank_table()), "--reset-config", tmp_path / "absent"]
    options += ["--cluster", save(device_info(isolated="Ascend910-0"), "chips")]
    assert main(["preflight", *map(str, options)]) == 1
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()] == [
        ["ready", "rank_table:"],
        ["unknown", "reset_config:"],
        ["blocked", "faults:"],
    ]


def test_name_that_the_locale_cannot_write_is_spelled_out(save):
    cluster = save(device_info("\u8282\u70b9\x1b[2J"))
    result = programs.execute(*COMMAND, "--cluster", cluster, PYTHONIOENCODING="ascii")
    assert result.returncode == 0
    assert r"faults: \u8282\u70b9\x1b[2J: no fault" in result.stdout


def test_nothing_to_check_is_not_a_pass():
    assert main(["preflight"]) == 3


@pytest.mark.parametrize("options", ["--wait=soon", "--chips=7-0", "--rank-table="])
def test_bad_usage_exits_2(options):
    assert main(["preflight", options]) == 2


def test_wait_ends_when_the_table_arrives_and_reads_stdin_once(save):
    table = save({"status": "initializing"})
    options = ["--rank-table", table, "--cluster", "-", "--wait", "1h"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *options], text=True, **pipes) as process:
        process.stdin.write(FORMS["yaml"]([device_info()]))
        process.stdin.close()
        assert "still initializing" in process.stderr.readline()
        save(rank_table())
        assert [line.split()[0] for line in process.stdout] == ["ready", "ready"]
    assert process.returncode == 0


def test_wait_gives_up_with_the_last_report(save):
    rounds = []
    report = preflight.check(rank_table=save("{"), wait="300ms", on_wait=rounds.append)
    assert report.verdict == "wait"
    assert report.waited >= 0.3
    assert rounds
