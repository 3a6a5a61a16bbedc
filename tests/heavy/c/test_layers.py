"""Calls between the core's files point one way."""

import graphlib
import subprocess
from pathlib import Path

CSRC = Path(__file__).parents[3] / "csrc"
NOT_IN_THE_CORE = {"attach", "guest", "handle", "witness"}


def symbols(folder, name, which):
    listing = subprocess.check_output(["nm", "-gj", which, folder / f"{name}.o"], text=True)
    return {symbol for symbol in listing.split() if symbol.startswith("ag_")}


def test_no_file_depends_on_itself_through_others(tmp_path):
    names = {path.stem for path in CSRC.glob("*.c")} - NOT_IN_THE_CORE
    sources = [CSRC / f"{name}.c" for name in names]
    subprocess.run(
        ["cc", "-c", "-D_GNU_SOURCE", "-DAG_EDITION=0", *sources], cwd=tmp_path, check=True
    )
    homes = {symbol: name for name in names for symbol in symbols(tmp_path, name, "--defined-only")}
    needs = {name: {homes[symbol] for symbol in symbols(tmp_path, name, "-u")} for name in names}
    order = list(graphlib.TopologicalSorter(needs).static_order())  # Raises, naming a circle.
    assert order.index("slots") < order.index("watch") < order.index("hooks")
