"""Calls every function in the table of calls, with arguments that its row dictates.

Prints, for each, how the ledger's and the simulator's counts changed. Needs a process to itself.
"""

import ctypes
import json
import mmap
import struct
import threading
from collections import Counter
from pathlib import Path

from internals import FUNCTIONS, KIND_NAMES, ROWS, lib, provider

import acl_guard as ag

SIZE = 2 << 20
ZEROS = ctypes.create_string_buffer(256)
KEY = ctypes.create_string_buffer(b"key", 65)
FILE = __file__.encode()
PAGES = mmap.mmap(-1, SIZE)
CALLBACK = ctypes.CDLL(None).getpid  # Harmless, whatever it is given.
ROLES = ("out", "out_id", "handle", "key", "bytes", "flags", "device", "status", "members")
ROLES += ("stream", "event", "other_event", "memory", "other_memory")


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_char * 64),)


def rows(action, kind=None):
    found = {name: ROWS[number] for name, number in FUNCTIONS.items()}
    wanted = [n for n, row in found.items() if row.action == action and kind in (None, row.kind)]
    return list(filter(find, wanted))


def find(name):
    return next((library[name] for library in libraries if hasattr(library, name)), None)


def call(name, handle=0, **overrides):
    """Returns the handle that it acquired, if any."""
    row, output = ROWS[FUNCTIONS[name]], ctypes.c_uint64()
    values = world | {"handle": handle} | overrides
    values |= dict.fromkeys(("out", "out_id", "status"), ctypes.byref(output))
    arguments = {getattr(row, role): values[role] for role in ROLES if getattr(row, role)}
    arguments |= others(name, ctypes.byref(output))
    words = [arguments.get(at, 0) for at in range(1, 10)]
    function = find(name)
    function.restype = ctypes.c_uint64 if row.returns == lib.AG_RETURNS_HANDLE else ctypes.c_int
    result = function(*(ctypes.c_uint64(w) if isinstance(w, int) else w for w in words))
    if row.returns == lib.AG_RETURNS_HANDLE:
        return result
    assert not result or row.returns == lib.AG_RETURNS_NOTHING, (name, result)
    return output.value or handle


def others(name, output):
    """The arguments that have no role in the table, where 0 will not do."""
    return {
        "aclrtMemAllocManaged": {3: 1},
        "aclrtMemPoolMallocAsync": {3: world.get("pool")},
        "aclrtHostRegister": {4: ZEROS},
        "aclrtMallocPhysical": {3: struct.pack("5iQ", 0, 0, 4, 0, 1, 0)},
        "aclrtMemImportFromShareableHandle": {1: 1},
        "aclrtMemImportFromShareableHandleV2": {1: ZEROS, 2: 1},
        "aclrtMemRetainAllocationHandle": {1: world.get("mapped")},
        "aclrtMapMem": {4: world.get("physical")},
        "aclrtMemMapNoAccess": {4: world.get("physical")},
        "aclrtMemPoolCreate": {2: struct.pack("4iQ32x", 0, 0, 0, 1, 64 << 20)},
        "aclrtHostRegisterV2": {3: 2},
        "aclrtIpcMemImportByKey": {1: ZEROS},
        "aclrtCreateStreamV2": {2: bytes(64)},
        "aclrtIpcOpenEventHandle": {1: IpcHandle(), 2: output},
        "aclrtNotifyImportByKey": {2: b"key"},
        "aclrtBinaryLoadFromFile": {1: FILE},
        "aclrtBinaryLoadFromData": {1: ZEROS, 2: 64},
        "aclrtIpcMemGetExportKey": {1: world.get("memory"), 2: SIZE, 4: len(KEY)},
        "aclmdlLoadFromFile": {1: FILE},
        "aclmdlLoadFromFileWithMem": {1: FILE},
        "aclmdlLoadFromFileWithQ": {1: FILE, 3: ZEROS, 4: 1, 5: ZEROS, 6: 1},
        "aclmdlLoadFromMem": {1: ZEROS, 2: 64},
        "aclmdlLoadFromMemWithMem": {1: ZEROS, 2: 64},
        "aclmdlLoadFromMemWithQ": {1: ZEROS, 2: 64, 4: ZEROS, 5: 1, 6: ZEROS, 7: 1},
        "aclmdlLoadWithConfig": {1: ZEROS},
        "aclCreateScalar": {1: ZEROS},
        "aclCreateTensorList": {2: 1},
        "aclCreateScalarList": {2: 1},
        "aclrtMemcpy": {2: 8, 4: 8, 5: 3},
        "aclrtMemcpyAsync": {2: 8, 4: 8, 5: 3},
        "aclrtMemcpyAsyncWithCondition": {2: 8, 4: 8, 5: 3},
        "aclrtRecordNotify": {1: world.get("notify")},
        "aclrtWaitAndResetNotify": {1: world.get("notify")},
        "aclrtCntNotifyRecord": {1: world.get("counter"), 3: ZEROS},
        "aclrtCntNotifyWaitWithTimeout": {1: world.get("counter"), 3: bytes([1]) + bytes(63)},
        "aclmdlRIBindStream": {1: world.get("graph")},
        "aclmdlRIUnbindStream": {1: world.get("graph")},
        "aclrtMemset": {2: 8, 4: 8},
        "aclrtMemsetAsync": {2: 8, 4: 8},
        "aclrtGetMemInfo": {1: 1, 2: output, 3: output},
        "aclrtSubscribeReport": {1: threading.get_ident()},
        "aclrtUnSubscribeReport": {1: threading.get_ident()},
        "aclrtLaunchCallback": {1: CALLBACK},
        "aclrtLaunchHostFunc": {2: CALLBACK},
        "aclrtEventElapsedTime": {1: output},
        "aclrtSynchronizeStreamWithTimeout": {2: 1000},
        "aclrtSynchronizeEventWithTimeout": {2: 1000},
        "aclrtSynchronizeDeviceWithTimeout": {1: 1000},
    }.get(name, {})


def counts():
    ledger = Counter()
    for group in ag.snapshot().by_site():
        ledger[group.kind] += 0 if group.site.held else group.count
    return ledger, ag.sim.usage().live


def acquire(name):
    kind = KIND_NAMES[ROWS[FUNCTIONS[name]].kind]
    if name == "aclmdlRICaptureEnd":
        call("aclmdlRICaptureBegin")
    if kind.endswith("_list"):
        member = call("aclCreateTensor" if kind == "tensor_list" else "aclCreateScalar")
        return call(name, members=(ctypes.c_uint64 * 1)(member))
    pages = ctypes.addressof(ctypes.c_char.from_buffer(PAGES))
    return call(name, world["range"] if kind == "mapping" else pages)


def try_pair(acquirer, releaser):
    before = counts()
    handle = acquire(acquirer)
    during = counts()
    group = next(
        g for g in ag.snapshot().by_site() if g.stack[1].function == "acquire" and not g.site.held
    )
    call(releaser, handle)
    call("aclrtSetDevice")
    call("aclrtSynchronizeDevice")
    call("aclrtResetDevice")
    after = counts()
    return {
        "ledger": during[0] - before[0],
        "simulator": during[1] - before[1],
        "function": group.site.function,
        "bytes": group.bytes,
        "undone": after == before,
    }


def try_use(name):
    if name == "aclrtLaunchCallback":
        call("aclrtSubscribeReport")
    call("aclrtRecordEvent", event=world["other_event"])
    call("aclrtRecordEvent")
    call("aclrtSynchronizeStream")
    call(name)
    op = ag.snapshot().stream_ops[-1]
    names = {world["stream"]: "stream", world["event"]: "event"}
    results[name] = {"op": op.op, "stream": names.get(op.stream), "event": names.get(op.event)}
    if name == "aclrtLaunchCallback":
        find("aclrtProcessReport")(1000)
        call("aclrtUnSubscribeReport")


def open_world():
    call("aclrtSetDevice")
    world["stream"] = call("aclrtCreateStream")
    world["event"], world["other_event"] = (call("aclrtCreateEvent") for _ in range(2))
    world["memory"], world["other_memory"] = (call("aclrtMalloc") for _ in range(2))


def try_rows(is_wanted):
    for acquirer in filter(is_wanted, rows(lib.AG_ACQUIRE)):
        for releaser in rows(lib.AG_RELEASE, ROWS[FUNCTIONS[acquirer]].kind):
            # The runtime refuses any other release of a pool's memory.
            if (releaser == "aclrtMemPoolFreeAsync") == (acquirer == "aclrtMemPoolMallocAsync"):
                pairs[f"{acquirer} {releaser}"] = try_pair(acquirer, releaser)
    for name in filter(is_wanted, rows(lib.AG_USE) + rows(lib.AG_ORDER)):
        if not name.startswith("aclmdlRI"):
            try_use(name)


ag.sim.settings()
folder = Path(ag.sim.library_path()).parent
libraries = [ctypes.CDLL(folder / f"lib{n}.so") for n in ("ascendcl", "acl_dvpp", "nnopbase")]
world, results = {"bytes": SIZE, "flags": 1, "device": 0, "key": KEY}, {}
call("aclInit")
pairs = {}
# Only a 950 has counting notifies, and it has no memory pools.
ag.sim.configure(chip="950")
open_world()
world["counter"] = call("aclrtCntNotifyCreate")
try_rows(lambda name: "CntNotify" in name)
call("aclrtCntNotifyDestroy", world["counter"])
call("aclrtResetDevice")

ag.sim.configure(chip="910B")
open_world()
world["pool"], world["physical"] = call("aclrtMemPoolCreate"), call("aclrtMallocPhysical")
world["range"] = call("aclrtReserveMemAddress")
world["mapped"] = call("aclrtMapMem", call("aclrtReserveMemAddress"))
world["notify"] = call("aclrtCreateNotify")
call("aclrtCtxGetCurrentDefaultStream")
try_rows(lambda name: "CntNotify" not in name)
world["graph"], lasting = call("aclmdlRIBuildBegin"), ctypes.c_uint64()
find("aclrtCreateStreamWithConfig")(ctypes.byref(lasting), 0, 4)
call("aclmdlRIBindStream", stream=lasting.value)
call("aclmdlRIUnbindStream", stream=lasting.value)

states = {}
for name in ("aclrtSetDevice", "aclrtSetDevice", "aclrtResetDevice", "aclrtResetDeviceForce"):
    call(name)
    states[name] = ag.snapshot().devices[0].set_count
call("aclrtSetCurrentContext", call("aclrtCreateContext"))
for name in ("aclFinalizeReference", "aclInit", "aclFinalize"):
    call(name)
    states[name] = ag.snapshot().init_count

last = ag.snapshot()
summary = {
    "pairs": pairs,
    "uses": results,
    "states": states,
    "calls": last.coverage.calls,
    "simulator_calls": dict(ag.sim.usage().calls),
    "present": [name for name in FUNCTIONS if provider(name)],
    "problems": [finding.message for finding in last.findings] + list(last.coverage.gaps),
}
print(json.dumps(summary))
