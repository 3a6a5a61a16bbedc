"""Plain ACL calls on the simulator, with no guard in between."""

import ctypes
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from libraries import SIMULATOR_FOLDER

from acl_guard import sim

NOT_SUPPORTED = 207000


class Runtime:
    """`rt.Name(...)` calls aclrtName or aclName and returns its code."""

    def __init__(self):
        sim.settings()  # Loads the simulator in the way that the rest of the process does.
        self.library = ctypes.CDLL(sim.library_path())
        self.pinned = []

    def __getattr__(self, name):
        function = getattr(self.library, "aclrt" + name, None) or self.library["acl" + name]
        return lambda *values: function(
            *(ctypes.c_uint64(value) if isinstance(value, int) else value for value in values)
        )

    def ask(self, name, *values, at=0):
        """Call a function whose argument number `at` is an output, and give (code, output)."""
        output = ctypes.c_uint64()
        code = getattr(self, name)(*values[:at], ctypes.byref(output), *values[at:])
        return code, output.value

    def get(self, name, *values, at=0):
        code, output = self.ask(name, *values, at=at)
        assert code == 0, self.text("aclGetRecentErrMsg")
        return output

    def make(self, name, *values):
        """Call a function that returns its handle."""
        function = self.library[name]
        function.restype = ctypes.c_size_t
        return function(*(ctypes.c_uint64(v) if isinstance(v, int) else v for v in values))

    def text(self, name):
        address = self.make(name)
        return ctypes.string_at(address).decode() if address else None

    def streams(self, count):
        return [self.get("CreateStream") for _ in range(count)]

    def device(self, size=64):
        return self.get("Malloc", size, 0)

    def host(self, size=64, byte=0):
        """Pinned memory that is freed after the test."""
        self.pinned.append(self.get("MallocHost", size))
        ctypes.memset(self.pinned[-1], byte, size)
        return self.pinned[-1]

    def copy(self, target, source, stream, size=64):
        assert self.MemcpyAsync(target, size, source, size, 4, stream) == 0

    def fill(self, target, byte, stream, size=64):
        assert self.MemsetAsync(target, size, byte, size, stream) == 0

    def byte(self, address):
        """The first byte there now, whatever is queued."""
        found = ctypes.create_string_buffer(1)
        assert self.Memcpy(found, 1, address, 1, 2) == 0
        return found.raw[0]

    def elsewhere(self, name, *values):
        """Make the call on a new thread, which has no context."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(getattr(self, name), *values).result()

    def violations(self):
        """The codes of the violations so far, which the test thereby says it expects."""
        codes = [found.code for found in sim.violations()]
        sim.clear_violations()
        return codes


@pytest.fixture
def idle():
    """The runtime with default settings and no device open. A test must leave no violation."""
    runtime = Runtime()
    before = sim.settings()
    sim.configure(chip="910B", cann=9, devices=2)
    sim.clear_violations()
    sim.clear_logged_errors()
    sim.reset_counts()
    yield runtime
    unexpected = sim.violations()
    for device in (0, 1):
        if runtime.ResetDeviceForce(device) == NOT_SUPPORTED:
            runtime.ResetDevice(device)
    for address in runtime.pinned:
        runtime.FreeHost(address)
    sim.configure(**before)
    sim.clear_violations()
    assert unexpected == []


@pytest.fixture
def rt(idle):
    """The runtime with device 0 set."""
    assert idle.SetDevice(0) == 0
    return idle


@pytest.fixture
def folder():
    return SIMULATOR_FOLDER


@pytest.fixture
def start():
    """Start Python source in a process that has the simulator chosen, and `acl` imported."""
    started = []

    def start(source, prelude="import acl, os, sys\nfrom acl import rt\n", **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ACL_GUARD_")}
        environment |= {"ACL_GUARD_RUNTIME": "sim"} | {k: str(v) for k, v in variables.items()}
        command = [sys.executable, "-c", prelude + textwrap.dedent(source)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run(start):
    """As `start`, but wait for success and give what the program printed."""

    def run(*arguments, **variables):
        process = start(*arguments, **variables)
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        return output.strip()

    return run
