"""Running small programs, by themselves or under `acl-guard run`."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from acl_guard import sim

ACL_GUARD = [sys.executable, "-m", "acl_guard"]
SUPPORT = Path(__file__).parent
"""For the PYTHONPATH of a program that imports these helpers."""


def write(folder, source, name="program.py"):
    path = Path(folder, name)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def line_of(path, marker):
    """The number of the one line that contains `marker`."""
    lines = Path(path).read_text().splitlines()
    (number,) = (at for at, line in enumerate(lines, 1) if marker in line)
    return number


def execute(*command, cwd=None, **variables):
    """Run a command to its end. A variable that is None is unset."""
    environment = {k: str(v) for k, v in (os.environ | variables).items() if v is not None}
    words = list(map(str, command))
    return subprocess.run(words, env=environment, cwd=cwd, capture_output=True, text=True)


def python(folder, source, **variables):
    return execute(sys.executable, write(folder, source), cwd=folder, **variables)


def tracked(folder, *command, options=("--sim",), **variables):
    """Run a command under `acl-guard run`. The result has the JSON report as `.report`."""
    path = Path(folder, "report.json")
    done = execute(
        *ACL_GUARD, "run", *options, "--json", path, "--", *command, cwd=folder, **variables
    )
    done.report = json.loads(path.read_text() or "null") if path.exists() else None
    return done


@functools.cache
def core_library():
    """The library that `acl-guard run` preloads."""
    done = execute(*ACL_GUARD, "run", "--", "printenv", "LD_PRELOAD", LD_PRELOAD=None)
    return Path(done.stdout.strip())


def compile_c(source, *flags, link=True):
    """Build the C file at `source` beside itself, against the simulator unless `link` is false."""
    output = Path(source).with_suffix(".so" if "-shared" in flags else "")
    folder = Path(sim.library_path()).parent
    libraries = [f"-L{folder}", "-lascendcl"] * link
    subprocess.run(["cc", "-w", "-fPIC", *flags, source, "-o", output, *libraries], check=True)
    return output


def fake_runtime(path, *flags):
    """Build a library that passes for CANN, at `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name("fake_runtime.c")
    options = ["-w", "-fPIC", "-shared", f"-Wl,-soname,{Path(path).name}", *flags]
    subprocess.run(["cc", *options, source, "-o", path], check=True)
    return path
