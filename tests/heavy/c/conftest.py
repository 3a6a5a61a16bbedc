"""Builds the C programs with each sanitizer and for aarch64, and runs them as a tracked job."""

import contextlib
import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from programs import execute

from acl_guard.analysis.leaks import judge
from acl_guard.ledger.job import Job

HERE = Path(__file__).parent
OUTPUT = HERE.parents[2] / "build" / "c"


@dataclass(frozen=True)
class Build:
    name: str
    flags: str
    sanitizer: str = ""
    compiler: str = "gcc"
    emulator: tuple[str, ...] = ()

    @property
    def folder(self):
        return OUTPUT / self.name

    def make(self):
        settings = [f"-DCMAKE_C_COMPILER={self.compiler}", f"-DCMAKE_C_FLAGS=-g {self.flags}"]
        subprocess.run(["cmake", "-S", HERE, "-B", self.folder, *settings], check=True)
        subprocess.run(["cmake", "--build", self.folder, "--parallel", "2"], check=True)

    def run(self, program, *arguments, preloaded=True, **variables):
        """The verdict on a program, which must succeed and be silent."""
        first = [self._library(self.sanitizer)] if self.sanitizer else []
        preload = ":".join([*first, str(self.folder / "product/csrc/libacl_guard.so")] * preloaded)
        launcher = [*self.emulator, "-E"] if self.emulator else ["env"]
        with contextlib.closing(Job()) as job:
            command = [*launcher, f"LD_PRELOAD={preload}", self.folder / program, *arguments]
            # GCC's sanitizers fail at start under the address randomisation of newer kernels.
            fixed_layout = ["setarch", "--addr-no-randomize"]
            done = execute(*fixed_layout, *command, **job.environment, **variables)
            assert (done.returncode, done.stderr) == (0, ""), done.stderr
            verdict = judge(job.snapshots())
            return replace(verdict, gaps=verdict.gaps + job.gaps())

    def _library(self, name):
        return os.path.realpath(execute(self.compiler, f"-print-file-name={name}").stdout.strip())


BUILDS = [
    Build("asan", "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all", "libasan.so"),
    Build("tsan", "-O1 -fsanitize=thread", "libtsan.so"),
    Build(
        "aarch64",
        "-O2",
        compiler="aarch64-linux-gnu-gcc",
        emulator=("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"),
    ),
]


@pytest.fixture(scope="session", params=BUILDS, ids=lambda build: build.name)
def build(request):
    request.param.make()
    return request.param
