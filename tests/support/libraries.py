"""Where the simulated libraries are, and which library the suite runs on."""

import ctypes
import os
from pathlib import Path

from acl_guard import sim

_CHOSEN = Path(sim.library_path()).parent
SIMULATOR_FOLDER = _CHOSEN.parent if _CHOSEN.name in ("old", "split") else _CHOSEN


def simulator(layout="."):
    """The simulated library in one of its layouts: `.`, `split` or `old`."""
    return SIMULATOR_FOLDER / layout / "libascendcl.so"


def runtime():
    """The library that ACL_GUARD_RUNTIME names."""
    chosen = os.environ["ACL_GUARD_RUNTIME"]
    return str(simulator()) if chosen == "sim" else chosen


def is_simulated(function):
    return hasattr(ctypes.CDLL(sim.library_path()), function)
