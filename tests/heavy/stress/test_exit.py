"""Daemon threads that are inside the core while the interpreter ends."""

import sys

import pytest
from programs import compile_c, execute, write

RUNS = 6

# The threads never come back to Python, so they go on reading frames while those are freed.
SPINNER = """
    int aclrtSetDevice(int), aclrtMalloc(void **, unsigned long, int), aclrtFree(void *);
    void spin(int *rounds) {
        for (aclrtSetDevice(0);; __atomic_fetch_add(rounds, 1, __ATOMIC_RELAXED)) {
            void *block;
            aclrtMalloc(&block, 64, 0);
            aclrtFree(block);
        }
    }
"""
IN_NATIVE_CODE = """
    import ctypes, sys, threading, time
    import acl_guard as ag

    ag.snapshot()
    rounds = ctypes.c_int()

    def descend(depth):
        descend(depth - 1) if depth else ctypes.CDLL(sys.argv[1]).spin(ctypes.byref(rounds))

    for _ in range(4):
        threading.Thread(target=descend, args=[25], daemon=True).start()
    while rounds.value < 1000:
        time.sleep(0.001)
"""
IN_GUARDS = """
    import threading
    import acl_guard as ag

    device = ag.Device(0)
    busy = threading.Semaphore(0)

    def work():
        with device.current():
            while True:
                with ag.Stream() as one, ag.Stream() as other, ag.DeviceBuffer(64) as buffer:
                    buffer.fill(1, one)
                    other.wait_stream(one)
                busy.release()

    for _ in range(4):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(50):
        busy.acquire()
"""


@pytest.mark.parametrize("allocator", ["default", "debug"])
@pytest.mark.parametrize("source", [IN_NATIVE_CODE, IN_GUARDS], ids=["native", "guards"])
def test_daemon_threads_do_not_break_the_exit(tmp_path, source, allocator):
    spinner = compile_c(write(tmp_path, SPINNER, "spinner.c"), "-shared")
    program = write(tmp_path, source)
    for _ in range(RUNS):
        done = execute(sys.executable, program, spinner, PYTHONMALLOC=allocator)
        assert (done.returncode, done.stderr) == (0, "")
