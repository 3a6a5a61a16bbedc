"""The command that compares two runtimes on random sequences."""

import os
import subprocess
import sys
from pathlib import Path

from libraries import SIMULATOR_FOLDER


def compare(library, *options):
    command = [sys.executable, Path(__file__).with_name("compare_runtimes.py")]
    command += [SIMULATOR_FOLDER / "libascendcl.so", SIMULATOR_FOLDER / library, *options]
    environment = os.environ | {"ACL_GUARD_SIM": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    return result.returncode, result.stdout.splitlines()


def test_two_layouts_agree_and_nothing_crashes_or_hangs(tmp_path):
    table = tmp_path / "table.tsv"
    found = compare("split/libascendcl.so", "--count=300", f"--table={table}")
    assert found == (0, ["0 of 300 sequences differ"])
    rows = table.read_text().splitlines()[1:]
    assert len(rows) == 300
    assert [row for row in rows if row.endswith("hang") or "missing" in row] == []


def test_a_difference_is_shrunk_to_the_call_that_shows_it():
    code, lines = compare("old/libascendcl.so", "--count=20")
    assert code == 1
    kind = next(line for line in lines if "Init" not in line and "gave 100000" in line)
    assert ";" not in lines[lines.index(kind) + 1]
