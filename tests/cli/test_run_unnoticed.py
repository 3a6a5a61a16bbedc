"""A program's signals, devices, last error, log and libraries are the same under `run`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import libraries
import pytest
from programs import ACL_GUARD, execute, write

pytestmark = pytest.mark.any_runtime

INHERITED = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]


def portrait(folder, launcher, settings):
    folder.mkdir()
    program = Path(__file__).with_name("self_portrait.py")
    library = libraries.runtime()
    command = [sys.executable, program, library, write(folder, json.dumps(settings), "acl.json")]
    with subprocess.Popen(
        [*INHERITED, *launcher, *command],
        env=os.environ | {"ASCEND_PROCESS_LOG_PATH": str(folder / "log")},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == "ready\n"
        for send, number in ((os.killpg, signal.SIGTERM), (os.kill, signal.SIGUSR1)):
            send(process.pid, number)
            assert process.stdout.readline() == "received\n"
        process.send_signal(signal.SIGRTMAX)
        found = json.loads(process.communicate()[0].splitlines()[-1])
    log = "".join(path.read_text() for path in sorted(folder.glob("log/**/plog-*")))
    complaints = re.findall(r"^\[(?:ERROR|WARNING)\].*", log, re.MULTILINE)
    # Times, pids and addresses differ from run to run.
    return found | {"plog": [re.sub(r"0x[0-9a-f]+|\d+", "N", line) for line in complaints]}


@pytest.mark.parametrize(
    "settings", [{}, {"defaultDevice": {"default_device": "0"}}], ids=["plain", "defaultDevice"]
)
def test_a_program_finds_all_as_it_is_alone(tmp_path, settings):
    report = tmp_path / "report.json"
    alone = portrait(tmp_path / "alone", [], settings)
    watched = portrait(tmp_path / "watched", [*ACL_GUARD, "run", "--json", report, "--"], settings)
    for aspect in alone:
        assert watched[aspect] == alone[aspect], aspect

    assert json.loads(report.read_text())["calls"]["aclrtCreateStream"] == 1
    assert alone["signals"][2] == [signal.SIGTERM, signal.SIGUSR1]
    assert alone["plog"]
    assert any(step["status"] for step in alone["steps"])


def test_the_locale_that_python_picks_for_itself_is_not_passed_on():
    in_c_locale = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    done = execute(*ACL_GUARD, "run", "--", "sh", "-c", 'echo "${LC_CTYPE-unset}"', **in_c_locale)
    assert done.stdout == "unset\n"
