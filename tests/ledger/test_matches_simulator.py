"""Whatever guards, raw calls, threads and resets do, the ledger equals the simulator's count."""

import contextlib
import ctypes
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import raw_calls as raw
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import acl_guard as ag
from acl_guard import sim

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

RAW = [
    (("aclrtMalloc", 64, 0), "aclrtFree"),
    (("aclrtMallocAlign32", 96, 0), "aclrtFreeWithDevSync"),
    (("aclrtMallocHost", 32), "aclrtFreeHost"),
    (("aclrtCreateStream",), "aclrtDestroyStream"),
    (("aclrtCreateStreamWithConfig", 0, 0), "aclrtDestroyStreamForce"),
    (("aclrtCreateEvent",), "aclrtDestroyEvent"),
    (("aclrtCreateEventExWithFlag", 1), "aclrtDestroyEvent"),
    (("aclrtCreateNotify", 0), "aclrtDestroyNotify"),
    (("aclrtCreateContext", 0), "aclrtDestroyContext"),
    (("aclrtCreateContext", 1), "aclrtDestroyContext"),
]
GUARDS = [
    lambda: ag.DeviceBuffer(64),
    lambda: ag.HostBuffer(64),
    ag.Stream,
    ag.Event,
    ag.Context,
    lambda: ag.Device(0),
    lambda: ag.Device(1),
]
threads, devices, picks = st.integers(0, 1), st.integers(0, 1), st.integers(0, 50)


def in_ledger():
    counts = Counter()
    for group in ag.snapshot().by_site():
        counts[group.kind] += group.count
    return counts


class Process(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.threads = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
        self.guards, self.handles, self.pinned, self.contexts = [], [], set(), set()

    def on(self, thread, function, *arguments):
        """Calls may fail, for want of a context, say. The counts must agree all the same."""
        with contextlib.suppress(ag.AclError, ag.ClosedError):
            return self.threads[thread].submit(function, *arguments).result()

    @rule(thread=threads, device=devices, name=st.sampled_from(["Set", "Set", "Reset"]))
    def set_or_reset(self, thread, device, name):
        self.on(thread, raw.call, f"aclrt{name}Device", device)

    @rule(thread=threads, device=devices)
    def force_reset(self, thread, device):
        self.on(thread, raw.call, "aclrtResetDeviceForce", device)

    @rule(thread=threads, pair=st.sampled_from(RAW))
    def acquire(self, thread, pair):
        (name, *arguments), release = pair
        handle = ctypes.c_uint64()
        if not self.on(thread, raw.call, name, ctypes.byref(handle), *arguments):
            self.handles.append((release, handle.value))

    @rule(thread=threads, pick=picks)
    def release(self, thread, pick):
        """The handle may be gone by now, or its address given to another, even to a guard."""
        if self.handles:
            release = self.handles[pick % len(self.handles)]
            if not self.on(thread, raw.call, *release):
                self.handles.remove(release)

    @rule(thread=threads, make=st.sampled_from(GUARDS))
    def open_guard(self, thread, make):
        if guard := self.on(thread, make):
            self.guards.append(guard)
            if isinstance(guard, ag.HostBuffer):
                self.pinned.add(guard.ptr)
            elif isinstance(guard, ag.Context):
                self.contexts.add(guard.handle)

    @rule(thread=threads, pick=picks, drop=st.booleans())
    def end_guard(self, thread, pick, drop):
        if self.guards:
            guard = self.guards.pop(pick % len(self.guards))
            for worker in range(2):  # An idle worker may hold its last result a moment longer.
                self.on(worker, int)
            stale = len(sim.violations())
            if not drop or isinstance(guard, ag.Device):
                self.on(thread, guard.close)
                self.on(thread, int)
            with contextlib.suppress(ag.LeakError), ag.no_leaks():
                del guard  # The gate waits for its release.
            assert sim.violations()[stale:] == []

    @invariant()
    def counts_agree(self):
        assert in_ledger() == +sim.usage().live

    def teardown(self):
        while self.guards:
            self.on(0, self.guards.pop().close)
        for release in self.handles:
            if release[0] in ("aclrtDestroyContext", "aclrtFreeHost"):
                self.on(0, raw.call, *release)
        for context in self.contexts:  # One that is dropped while in use waits for a Device.
            self.on(0, raw.call, "aclrtDestroyContext", context)
        for device in (0, 1):
            self.on(0, raw.call, "aclrtResetDeviceForce", device)
        for ptr in self.pinned:  # A guard will not free pinned memory after its device is gone.
            self.on(0, raw.call, "aclrtFreeHost", ptr)
        for thread in self.threads:
            thread.shutdown()
        sim.clear_violations()
        assert in_ledger() == +sim.usage().live == Counter()


TestProcess = Process.TestCase
TestProcess.pytestmark = [pytest.mark.acl_allow_leaks(reason="resets devices under open handles")]
TestProcess.settings = settings(max_examples=40, stateful_step_count=40)


@pytest.mark.acl_allow_leaks(reason="drops streams")
def test_an_older_idle_stream_that_is_dropped_in_a_gate_is_gone_at_its_end(device):
    for _ in range(50):
        stream = ag.Stream()
        with ag.no_leaks():
            del stream
        assert sim.usage().handles == 0
