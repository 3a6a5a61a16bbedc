"""The simulator gives the results that the vendor's own runtime gave."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from libraries import SIMULATOR_FOLDER

CONFORMANCE = Path(__file__).parents[4] / "shared/conformance"


@pytest.mark.parametrize("library", ["libascendcl.so", "split/libascendcl.so"])
@pytest.mark.parametrize(
    ("table", "rows"), [("sequences", 132), ("more-sequences", 98), ("minimal-sequences", 48)]
)
def test_every_sequence_matches(library, table, rows):
    path = SIMULATOR_FOLDER / library
    command = [sys.executable, CONFORMANCE / "replay", path, CONFORMANCE / f"{table}.tsv"]
    environment = os.environ | {"ACL_GUARD_SIM": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == f"{rows} of {rows} sequences match\n"
