"""The simulator gives the results that the vendor's own runtime gave."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from acl_guard.runtime import loader

CONFORMANCE = Path(__file__).parents[3] / "shared/conformance"


@pytest.mark.parametrize("library", ["libascendcl.so", "split/libascendcl.so"])
def test_every_sequence_matches(library):
    path = Path(loader.simulator_path()).parent / library
    command = [sys.executable, CONFORMANCE / "replay", path, CONFORMANCE / "sequences.tsv"]
    environment = os.environ | {"ACL_GUARD_SIM": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "132 of 132 sequences match\n"
