"""Each guard against raw ctypes and the usual ways to track it, on a do-nothing runtime."""

import contextlib
import ctypes
import sys
import threading
import tracemalloc

import acl_guard as ag
from acl_guard import DeviceBuffer
from benchmarks.harness import measure, scratch, show, use_null_runtime

raw = use_null_runtime()
malloc, free = raw.raw_aclrtMalloc, raw.raw_aclrtFree
malloc.argtypes = [ctypes.POINTER(ctypes.c_void_p), ctypes.c_size_t, ctypes.c_int]
malloc_host, free_host = raw.raw_aclrtMallocHost, raw.raw_aclrtFreeHost
malloc_host.argtypes = malloc.argtypes[:2]
create_stream, destroy_stream = raw.raw_aclrtCreateStream, raw.raw_aclrtDestroyStream
create_stream.argtypes = malloc.argtypes[:1]
free.argtypes = free_host.argtypes = destroy_stream.argtypes = [ctypes.c_void_p]
RAW, GUARD = "raw ctypes, untracked", "with DeviceBuffer(n)"


def raw_pairs(count):
    for _ in range(count):
        pointer = ctypes.c_void_p()
        malloc(ctypes.byref(pointer), 4096, 0)
        free(pointer)


def raw_host_pairs(count):
    for _ in range(count):
        pointer = ctypes.c_void_p()
        malloc_host(ctypes.byref(pointer), 4096)
        free_host(pointer)


def raw_streams(count):
    for _ in range(count):
        stream = ctypes.c_void_p()
        create_stream(ctypes.byref(stream))
        destroy_stream(stream)


def guard_pairs(count):
    for _ in range(count):
        with DeviceBuffer(4096):
            pass


def pairs_through_the_package(count):
    for _ in range(count):
        with ag.DeviceBuffer(4096):
            pass


@contextlib.contextmanager
def allocated(nbytes):
    pointer = ctypes.c_void_p()
    malloc(ctypes.byref(pointer), nbytes, 0)
    try:
        yield pointer
    finally:
        free(pointer)


class HandTracked:
    live, lock = {}, threading.Lock()

    def __init__(self, nbytes):
        self.pointer = ctypes.c_void_p()
        malloc(ctypes.byref(self.pointer), nbytes, 0)
        frame, stack = sys._getframe(1), []
        while frame:
            stack.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        with self.lock:
            self.live[self.pointer.value] = nbytes, stack

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.lock:
            del self.live[self.pointer.value]
        free(self.pointer)


def blocks_of(make, *arguments):
    def loop(count):
        for _ in range(count):
            with make(*arguments):
                pass

    return loop


def blocks_on(device, make):
    def loop(count):
        for _ in range(count):
            with make(4096, device=device):
                pass

    return loop


def traced_pairs(count):
    track, untrack = ctypes.pythonapi.PyTraceMalloc_Track, ctypes.pythonapi.PyTraceMalloc_Untrack
    tracemalloc.start(16)
    for _ in range(count):
        pointer = ctypes.c_void_p()
        malloc(ctypes.byref(pointer), 4096, 0)
        track(1, pointer, ctypes.c_size_t(4096))
        untrack(1, pointer)
        free(pointer)
    tracemalloc.stop()


def memray_pairs(count):
    import memray

    libc = ctypes.CDLL(None)
    with memray.Tracker(destination=memray.FileDestination(scratch() / "memray", overwrite=True)):
        host_malloc, host_free = (
            libc.malloc,
            libc.free,
        )  # Looked up under memray, or it misses them.
        host_malloc.restype, host_free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        for _ in range(count):
            host_free(host_malloc(4096))


def in_threads(loop, threads, device):
    def work(count):
        with device.current():
            loop(count)

    def run(count):
        workers = [threading.Thread(target=work, args=(count // threads,)) for _ in range(threads)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()

    return run


def from_a_long_function():
    """The same loop, 50 statements into a function in a file with a 90-character path."""
    body = "".join(f"    x{n} = abs({n}) + count\n" for n in range(50))
    loop = "    for _ in range(count):\n        with DeviceBuffer(4096):\n            pass\n"
    scope = {"DeviceBuffer": DeviceBuffer}
    exec(compile(f"def loop(count):\n{body}{loop}", "/srv" + "/folder" * 12 + ".py", "exec"), scope)
    return scope["loop"]


def main(device):
    pairs = {RAW: raw_pairs, GUARD: guard_pairs}
    peers = {
        "the same, written ag.DeviceBuffer(n)": pairs_through_the_package,
        "the same, 50 statements into a function": from_a_long_function(),
        "ctypes in a @contextmanager, untracked": blocks_of(allocated, 4096),
        "ctypes with a hand-written tracker": blocks_of(HandTracked, 4096),
    }
    show("Acquire and release, 12 frames deep", measure(pairs | peers), RAW, {GUARD: 0.5})
    profilers = {RAW: raw_pairs, "ctypes with tracemalloc, 16 frames": traced_pairs}
    profilers["ctypes on host malloc under memray"] = memray_pairs
    show("Under profilers", measure(profilers, repeats=3), RAW)

    for title, raw_loop, target, loops in (
        ("Device memory", raw_pairs, 1.0, {
            "with DeviceBuffer(n, 'normal_only')": blocks_of(DeviceBuffer, 4096, "normal_only"),
            "with DeviceBuffer(n, device=device)": blocks_on(device, DeviceBuffer),
        }),
        ("Pinned memory", raw_host_pairs, 1.0, {
            "with HostBuffer(n)": blocks_of(ag.HostBuffer, 4096),
            "with HostBuffer(n, device=device)": blocks_on(device, ag.HostBuffer),
        }),
        ("Streams", raw_streams, 2.0, {"with Stream()": blocks_of(ag.Stream)}),
    ):  # fmt: skip
        show(title, measure({RAW: raw_loop} | loops, count=5000), RAW, dict.fromkeys(loops, target))

    others = {
        RAW: raw_pairs,
        "with Owned(handle, release)": blocks_of(ag.Owned, 7, abs),
        "with Device(0), already open": blocks_of(ag.Device, 0),
        "with device.current()": blocks_of(device.current),
        "with label(name)": blocks_of(ag.label, "batch"),
    }
    show("Other guards", measure(others, count=3000, repeats=11), RAW)

    show("200 frames deep", measure(pairs, depth=200, repeats=11), RAW)
    for threads in (2, 8):
        loops = {name: in_threads(loop, threads, device) for name, loop in pairs.items()}
        show(f"{threads} threads, time per pair", measure(loops, repeats=5), RAW)

    with contextlib.ExitStack() as stack:
        alive = []
        stack.callback(lambda: [buffer.close() for buffer in alive])
        for total, target in ((10**6, 1.5), (10**7, None)):
            alive += [DeviceBuffer(64) for _ in range(total - len(alive))]
            show(f"With {total:,} handles alive", measure(pairs, repeats=11), RAW, {GUARD: target})


with ag.Device(0) as opened:
    main(opened)
