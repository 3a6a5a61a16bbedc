"""numpy copies against the raw call, on the simulator, which really moves the bytes."""

import ctypes
import os
import tracemalloc

import numpy as np

import acl_guard as ag
from acl_guard.units import format_size
from benchmarks.harness import measure, show

os.environ["ACL_GUARD_RUNTIME"] = "sim"
os.environ["ACL_GUARD_INTERPOSE"] = "0"  # So that the raw calls are untracked.
TO_DEVICE, TO_HOST = 1, 2


def repeated(function, *arguments):
    def loop(count):
        for _ in range(count):
            function(*arguments)

    return loop


def compare(nbytes, stream):
    array = np.ones(nbytes // 4, np.float32)
    count, repeats = max(1, min(3000, (64 << 20) // nbytes)), 15 if nbytes < 1 << 30 else 5
    with ag.DeviceBuffer.from_numpy(array) as buffer:
        ptr = buffer.ptr
        loops = {
            "raw, to the device": repeated(
                lambda: memcpy(ptr, nbytes, array.ctypes.data, nbytes, TO_DEVICE)
            ),
            "copy_from(array)": repeated(lambda: buffer.copy_from(array)),
            "raw, to the host": repeated(
                lambda: memcpy(array.ctypes.data, nbytes, ptr, nbytes, TO_HOST)
            ),
            "copy_to(array)": repeated(lambda: buffer.copy_to(array)),
        }
        times = list(measure(loops, count, repeats).items())
        for pair in (times[:2], times[2:]):
            target = {pair[1][0]: 1.05} if nbytes >= 1 << 20 else None
            show(format_size(nbytes), dict(pair), pair[0][0], target)

        tracemalloc.start()
        buffer.copy_from(array, stream)
        buffer.copy_to(array)
        extra = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  host memory taken by both copies: {format_size(extra)}")


def compare_queued(stream):
    with ag.HostBuffer(64) as pinned, ag.DeviceBuffer(64) as buffer:
        arguments = buffer.ptr, 64, pinned.ptr, 64, TO_DEVICE, stream.handle
        loops = {
            "raw": repeated(lambda: (memcpy_async(*arguments), synchronize(arguments[-1]))),
            "guards": repeated(lambda: (buffer.copy_from(pinned, stream), stream.synchronize())),
        }
        title = "64 B from pinned memory on a stream, and a synchronize"
        show(title, measure(loops, 2000), "raw", {"guards": 2.0})


with ag.Device(0), ag.Stream() as opened:
    library = ctypes.CDLL(ag.sim.library_path())
    memcpy, memcpy_async = library.aclrtMemcpy, library.aclrtMemcpyAsync
    synchronize = library.aclrtSynchronizeStream
    memcpy.argtypes = [*[ctypes.c_void_p, ctypes.c_size_t] * 2, ctypes.c_int]
    memcpy_async.argtypes = [*memcpy.argtypes, ctypes.c_void_p]
    synchronize.argtypes = [ctypes.c_void_p]
    for size in (64, 64 << 10, 1 << 20, 48 << 20, 1 << 30):
        compare(size, opened)
    compare_queued(opened)
