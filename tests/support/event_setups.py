"""Fixtures that put the tests of events on each generation of the runtime."""

import contextlib
import ctypes
import functools
import gc
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from libraries import SIMULATOR_FOLDER, runtime
from programs import write
from waiting import wait_until

import acl_guard as ag

IS_SIMULATED = Path(runtime()).is_relative_to(SIMULATOR_FOLDER)
IS_OLD_BUILD = "/old/" in os.environ["ACL_GUARD_RUNTIME"]
NEEDS_NO_ID = 0x8
GENERATIONS = [5] if IS_OLD_BUILD else [9, 8.5, 8.1, 5]


@pytest.fixture(
    params=GENERATIONS if IS_SIMULATED else [None], ids=lambda cann: f"cann{cann or ''}"
)
def cann(request, monkeypatch):
    """The generation that the simulator is set to, here and in child processes."""
    if IS_SIMULATED:
        request.getfixturevalue("configure")(cann=request.param)
        monkeypatch.setenv("ACL_GUARD_SIM", f"cann={request.param}")
    return request.param


@pytest.fixture
def generation(cann):
    """The same, for a test after which the simulator must hold nothing more."""
    if not IS_SIMULATED:
        yield cann
        return
    ag.sim.reset_counts()
    ag.sim.clear_violations()
    before = ag.sim.usage()
    yield cann
    after = ag.sim.usage()
    assert (after.live, after.devices, after.event_ids) == (before.live, before.devices, 0)
    assert not after.reclaimed
    assert ag.sim.violations() == []


@pytest.fixture
def streams(generation):
    with ag.Device(0), ag.Stream() as a, ag.Stream() as b, ag.Stream() as c:
        yield a, b, c


@functools.cache
def _library():
    return ctypes.CDLL(ag.sim.library_path())


def status_of(function, *arguments):
    """Call the runtime as other code would."""
    words = (ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments)
    return getattr(_library(), function)(*words)


def raw(function, *arguments):
    assert status_of(function, *arguments) == 0


def raw_handle(function, *arguments):
    handle = ctypes.c_void_p()
    raw(function, ctypes.byref(handle), *arguments)
    return handle.value


def is_held_up(stream):
    """Whether a stream stays unfinished, however often the simulator is asked to move it on."""
    marker, not_ready = raw_handle("aclrtCreateEventWithFlag", NEEDS_NO_ID), ctypes.c_int()
    raw("aclrtRecordEvent", marker, stream.handle)
    for _ in range(30):
        raw("aclrtQueryEvent", marker, ctypes.byref(not_ready))
    raw("aclrtDestroyEvent", marker)
    return bool(not_ready.value)


def in_threads(*jobs):
    """Run the jobs at once, and raise the first error."""
    errors = []

    def run(job):
        try:
            job()
        except BaseException as error:  # noqa: BLE001
            errors.append(error)

    threads = [threading.Thread(target=run, args=[job]) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def is_waiting(thread=None):
    """Whether a thread, by default the main one, is in a wait for a stream or an event."""
    waiter = (thread or threading.main_thread()).native_id
    calls = (call for call in ag.snapshot().calls if call.thread_id == waiter)
    return any(call.in_flight and "Synchronize" in call.function for call in calls)


@contextlib.contextmanager
def once(condition, action):
    """Within the block, another thread does `action` as soon as `condition` holds."""
    thread = threading.Thread(target=lambda: (wait_until(condition), action()))
    try:
        thread.start()
        yield
    finally:
        thread.join()


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def interrupted(countdown, function, *arguments):
    """Call a function, with a Ctrl-C at the call inside it for which `countdown` gives 0."""

    def interrupt(frame, event, argument):
        # Python looks for signals as it enters a function, and after a call to a native one.
        if event in ("call", "c_return") and next(countdown) == 0:
            raise KeyboardInterrupt

    gc.disable()  # Or the Ctrl-C could land in somebody else's finalizer.
    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.setprofile(interrupt)
            function(*arguments)
        finally:
            sys.setprofile(None)
            gc.enable()


def relay(count, first, second, link=ag.Stream.wait_stream):
    """Pass 0, 1, 2... through one cell of device memory, with no synchronise until the end."""
    nbytes = 4 * count
    with (
        ag.HostBuffer(nbytes) as sent,
        ag.HostBuffer(nbytes) as received,
        ag.DeviceBuffer(4) as cell,
    ):
        sent.array(np.uint32)[:] = np.arange(count)
        for at in range(0, nbytes, 4):
            cell.copy_from(sent[at : at + 4], stream=first)
            link(second, first)
            cell.copy_to(received[at : at + 4], stream=second)
            link(first, second)
        second.synchronize(60)
        first.synchronize(60)
        return np.array_equal(received.array(np.uint32), np.arange(count))


def hand_offs_in_flat_memory(folder, count, **variables):
    """In a process of its own, the last nine tenths of the hand-offs must need no new memory."""
    program = f"""
        import sys
        import acl_guard as ag

        def memory_after(count):
            for _ in range(count):
                b.wait_stream(a)
            with open("/proc/self/statm") as pages:
                return int(pages.read().split()[1]), sys.getallocatedblocks()

        with ag.no_leaks(), ag.Device(0), ag.Stream() as a, ag.Stream() as b:
            warm, late = memory_after({count // 10}), memory_after({count - count // 10})
            usage = ag.sim.usage()
        assert usage.calls["aclrtStreamWaitEvent"] == {count}
        assert usage.peak_event_ids <= 2
        assert late[0] - warm[0] <= 32 and late[1] - warm[1] <= 200, (warm, late)
    """
    command = [sys.executable, write(folder, program)]
    subprocess.run(command, env=os.environ | variables, check=True)
