"""What long waits and many open guards cost, on the simulator."""

import asyncio
import ctypes
import os
import queue
import statistics
import threading
import time

import acl_guard as ag
from benchmarks.harness import measure, show

os.environ["ACL_GUARD_RUNTIME"] = "sim"
WAIT_SECONDS, TARGET_MS, REPEATS = 0.03, 0.5, 41


def resume_later(pauses, resumed):
    while pause := pauses.get():
        time.sleep(WAIT_SECONDS)
        resumed.append(time.perf_counter())
        pause.__exit__(None, None, None)


def long_waits(stream, event, buffer, loop):
    """The CPU time is that of all threads but the one that plays the device."""
    raw = ctypes.CDLL(ag.sim.library_path()).aclrtSynchronizeStream
    waits = {
        "raw ctypes": lambda: raw(ctypes.c_void_p(stream.handle)),
        "Stream.synchronize": stream.synchronize,
        "Event.synchronize": event.synchronize,
        "await Stream.done()": lambda: loop.run_until_complete(stream.done()),
    }
    pauses, resumed = queue.SimpleQueue(), []
    thread = threading.Thread(target=resume_later, args=(pauses, resumed))
    thread.start()
    device_clock = time.pthread_getcpuclockid(thread.ident)
    print(f"\nA wait of {WAIT_SECONDS * 1000:g} ms: its CPU time, and how late it ends")
    for name, wait in waits.items():
        used, late = [], []
        for _ in range(REPEATS):
            pause = ag.sim.paused(stream)
            pause.__enter__()
            buffer.fill(1, stream)
            event.record(stream)
            pauses.put(pause)
            start = time.process_time() - time.clock_gettime(device_clock)
            wait()
            late.append(time.perf_counter() - resumed.pop())
            used.append(time.process_time() - time.clock_gettime(device_clock) - start)
        cpu, delay = (statistics.median(found) * 1000 for found in (used, late))
        verdict = "met" if cpu <= TARGET_MS else "MISSED"
        print(f"  {name:<28}{cpu:6.2f} ms {delay:6.2f} ms late  target {TARGET_MS} ms: {verdict}")
    pauses.put(None)
    thread.join()


def idle_synchronize(device):
    def loop(count):
        for _ in range(count):
            device.synchronize()

    times = measure({"no guard open": loop}, count=300)
    buffers = [ag.DeviceBuffer(32) for _ in range(50_000)]
    times |= measure({"50,000 guards open": loop}, count=300)
    for buffer in buffers:
        buffer.close()
    show("Device.synchronize() with nothing queued", times, "no guard open")


with ag.Device(0) as opened, ag.Stream() as work, ag.Event() as mark, ag.DeviceBuffer(64) as memory:
    long_waits(work, mark, memory, event_loop := asyncio.new_event_loop())
    event_loop.close()
    idle_synchronize(opened)
