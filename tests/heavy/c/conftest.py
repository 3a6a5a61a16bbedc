"""Builds the C programs with each sanitizer and for aarch64, and runs them as a tracked job."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from programs import execute
from soak_jobs import open_job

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
        """The JSON report on a program, which must succeed and be silent."""
        first = [self._library(self.sanitizer)] if self.sanitizer else []
        preload = ":".join([*first, str(self.folder / "product/csrc/libacl_guard.so")] * preloaded)
        launcher = [*self.emulator, "-E"] if self.emulator else ["env"]
        command = [*launcher, f"LD_PRELOAD={preload}", self.folder / program, *arguments]
        # GCC's sanitizers fail at start under the address randomisation of newer kernels.
        fixed_layout = ["setarch", "--addr-no-randomize"]
        with tempfile.NamedTemporaryFile() as report:
            # It joins the job from outside, since `run` would preload the installed core.
            with open_job("--json", report.name) as job:
                done = execute(*fixed_layout, *command, **job, **variables)
            assert (done.returncode, done.stderr) == (0, ""), done.stderr
            return json.load(report)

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
