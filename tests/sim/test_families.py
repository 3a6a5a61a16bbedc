"""Every acquire function, beside the release that matches it."""

import ctypes
import mmap
import struct
from collections import Counter
from pathlib import Path

import pytest
from programs import SUPPORT

from acl_guard import sim

ZEROS = ctypes.create_string_buffer(64)
ON_DEVICE_0 = struct.pack("5iQ", 0, 0, 4, 0, 1, 0)
POOL_ON_DEVICE_0 = struct.pack("4iQ32x", 0, 0, 0, 1, 64 << 20)
FILE = __file__.encode()

# The kind, the acquire function, where its output goes, its other arguments, and the release.
PAIRS = [
    ("context", "CreateContext", 0, (0,), "DestroyContext"),
    ("device_memory", "Malloc", 0, (8, 0), "Free"),
    ("device_memory", "MallocCached", 0, (8, 0), "FreeWithDevSync"),
    ("device_memory", "MallocAlign32", 0, (8, 0), "Free"),
    ("device_memory", "MallocWithCfg", 0, (8, 0, 0), "Free"),
    ("device_memory", "MallocForTaskScheduler", 0, (8, 0, 0), "Free"),
    ("device_memory", "MemAllocManaged", 0, (8, 1), "Free"),
    ("host_memory", "MallocHost", 0, (8,), "FreeHost"),
    ("host_memory", "MallocHostWithCfg", 0, (8, 0), "FreeHostWithDevSync"),
    ("dvpp_memory", "dvppMalloc", 0, (8,), "dvppFree"),
    ("virtual_range", "ReserveMemAddress", 0, (1 << 21, 0, 0, 0), "ReleaseMemAddress"),
    ("virtual_range", "ReserveMemAddressNoUCMemory", 0, (1 << 21, 0, 0, 0), "ReleaseMemAddress"),
    ("physical_memory", "MallocPhysical", 0, (1 << 21, ON_DEVICE_0, 0), "FreePhysical"),
    ("physical_memory", "MemImportFromShareableHandle", 2, (1, 0), "FreePhysical"),
    ("physical_memory", "MemImportFromShareableHandleV2", 3, (ZEROS, 1, 0), "FreePhysical"),
    ("memory_pool", "MemPoolCreate", 0, (POOL_ON_DEVICE_0,), "MemPoolDestroy"),
    ("stream", "CreateStream", 0, (), "DestroyStream"),
    ("stream", "CreateStreamWithConfig", 0, (0, 3), "DestroyStreamForce"),
    ("stream", "CreateStreamV2", 0, (ZEROS,), "DestroyStream"),
    ("event", "CreateEvent", 0, (), "DestroyEvent"),
    ("event", "CreateEventWithFlag", 0, (1,), "DestroyEvent"),
    ("event", "CreateEventExWithFlag", 0, (1,), "DestroyEvent"),
    ("notify", "CreateNotify", 0, (0,), "DestroyNotify"),
    ("notify", "NotifyImportByKey", 0, (b"key", 0), "DestroyNotify"),
    ("graph", "mdlRIBuildBegin", 0, (0,), "mdlRIDestroy"),
    ("binary", "BinaryLoadFromFile", 2, (FILE, 0), "BinaryUnLoad"),
    ("label", "CreateLabel", 0, (), "DestroyLabel"),
    ("model", "mdlLoadFromFile", 1, (FILE,), "mdlUnload"),
    ("model", "mdlLoadFromFileWithMem", 1, (FILE, 0, 0, 0, 0), "mdlUnload"),
    ("model", "mdlLoadFromFileWithQ", 1, (FILE, ZEROS, 1, ZEROS, 1), "mdlUnload"),
    ("model", "mdlLoadFromMem", 2, (ZEROS, 64), "mdlUnload"),
    ("model", "mdlLoadFromMemWithMem", 2, (ZEROS, 64, 0, 0, 0, 0), "mdlUnload"),
    ("model", "mdlLoadFromMemWithQ", 2, (ZEROS, 64, ZEROS, 1, ZEROS, 1), "mdlUnload"),
    ("model", "mdlLoadWithConfig", 1, (ZEROS,), "mdlUnload"),
]

CREATORS = [
    ("data_buffer", "aclCreateDataBuffer", (ZEROS, 64), "DestroyDataBuffer"),
    ("model_desc", "aclmdlCreateDesc", (), "mdlDestroyDesc"),
    ("dataset", "aclmdlCreateDataset", (), "mdlDestroyDataset"),
    ("tensor_desc", "aclCreateTensorDesc", (0, 2, ZEROS, 0), "DestroyTensorDesc"),
    ("tensor", "aclCreateTensor", (ZEROS, 1, 0, ZEROS, 0, 0, ZEROS, 1, 0), "DestroyTensor"),
    ("scalar", "aclCreateScalar", (ZEROS, 0), "DestroyScalar"),
    ("int_array", "aclCreateIntArray", (ZEROS, 8), "DestroyIntArray"),
]


def held():
    usage = sim.usage()
    amounts = ("device_bytes", "host_bytes", "stream_ids", "event_ids")
    return usage.live, [getattr(usage, name) for name in amounts]


def check_pair(kinds, acquire, release):
    before = held()
    handle = acquire()
    assert held()[0] - before[0] == Counter(kinds)
    release(handle)
    assert held() == before


@pytest.mark.parametrize(("kind", "acquire", "at", "arguments", "release"), PAIRS)
def test_a_release_undoes_its_acquire(rt, kind, acquire, at, arguments, release):
    check_pair([kind], lambda: rt.get(acquire, *arguments, at=at), getattr(rt, release))


@pytest.mark.parametrize(("kind", "create", "arguments", "destroy"), CREATORS)
def test_a_host_object_needs_no_device(idle, kind, create, arguments, destroy):
    check_pair([kind], lambda: idle.make(create, *arguments), getattr(idle, destroy))


@pytest.mark.parametrize(("kind", "create", "arguments", "destroy"), CREATORS[4:6])
def test_a_list_destroys_its_members(idle, kind, create, arguments, destroy):
    def make_list():
        members = (ctypes.c_size_t * 2)(*(idle.make(create, *arguments) for _ in range(2)))
        return idle.make(create + "List", members, 2)

    check_pair([kind, kind, kind + "_list"], make_list, getattr(idle, destroy + "List"))


def test_only_the_950_has_counting_notifies(idle):
    idle.SetDevice(0)
    assert idle.ask("CntNotifyCreate", 0)[0] == 207000
    idle.ResetDevice(0)
    sim.configure(chip="950")
    idle.SetDevice(0)
    check_pair(["counting_notify"], lambda: idle.get("CntNotifyCreate", 0), idle.CntNotifyDestroy)


def test_an_ipc_event_takes_its_handle_by_value(rt):
    class Handle(ctypes.Structure):
        _fields_ = (("reserved", ctypes.c_char * 64),)

    check_pair(["event"], lambda: rt.get("IpcOpenEventHandle", Handle(), at=1), rt.DestroyEvent)


def test_imported_memory_is_closed_by_its_key(rt):
    check_pair(
        ["ipc_memory"],
        lambda: rt.get("IpcMemImportByKey", b"key", 0),
        lambda _: rt.IpcMemClose(b"key"),
    )


def test_registered_memory_must_be_aligned_and_then_counts_as_pinned(rt):
    with mmap.mmap(-1, 4096) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        assert rt.HostRegisterV2(address + 1, 64, 2) == rt.Memset(address, 1, 1, 1) == 107000
        check_pair(
            ["registered_memory"],
            lambda: (rt.get("HostRegister", address, 4096, 0, at=3), rt.Memset(address, 1, 1, 1)),
            lambda _: rt.HostUnregister(address),
        )
        assert page[0] == 1


def test_each_retain_of_physical_memory_owes_a_free(rt):
    start = rt.get("ReserveMemAddress", 1 << 21, 0, 0, 0)
    physical = rt.get("MallocPhysical", 1 << 21, ON_DEVICE_0, 0)
    rt.MapMem(start, 1 << 21, 0, physical, 0)
    check_pair(
        ["physical_memory"],
        lambda: rt.get("MemRetainAllocationHandle", start + 5, at=1),
        rt.FreePhysical,
    )
    # These may survive a reset, so the fixture's would leave them in the ledger.
    assert rt.UnmapMem(start) == rt.FreePhysical(physical) == rt.ReleaseMemAddress(start) == 0


def test_a_range_can_be_reserved_before_any_device_is_set(idle):
    check_pair(
        ["virtual_range"],
        lambda: idle.get("ReserveMemAddress", 1 << 21, 0, 0, 0),
        idle.ReleaseMemAddress,
    )


@pytest.mark.acl_allow_leaks(reason="calls the wrong release")
def test_the_wrong_release_frees_nothing(rt):
    picture = rt.get("dvppMalloc", 8)
    assert rt.Free(picture) == rt.dvppFree(rt.device()) == 107000
    assert rt.dvppFree(picture) == 0


def test_a_model_needs_a_file_that_exists(rt):
    assert rt.ask("mdlLoadFromFile", FILE + b".missing", at=1)[0] == 100003
    assert rt.mdlUnload(999_999) == 100011


def leave_every_kind_to_a_reset(rt):
    sim.configure(chip="910B", cann=9, devices=2)
    assert rt.SetDevice(0) == 0
    before = sim.usage().handles
    on_device = [pair for pair in PAIRS if pair[0] not in ("context", "host_memory", "binary")]
    for _, acquire, at, arguments, _ in on_device:
        rt.get(acquire, *arguments, at=at)
    rt.get("IpcMemImportByKey", b"key", 0)
    rt.ResetDevice(0)
    usage = sim.usage()
    assert usage.reclaimed.total() == len(on_device) + 1
    assert (usage.handles, usage.device_bytes, usage.stream_ids) == (before, 0, 0)
    assert sim.violations() == []


def test_a_reset_sweeps_away_every_kind_on_the_device(run):
    # In a child, because a ledger keeps the handles that may survive a reset on a real driver.
    source = f"""
        import runpy
        rt = runpy.run_path({str(Path(__file__).with_name("conftest.py"))!r})["Runtime"]()
        runpy.run_path({__file__!r})["leave_every_kind_to_a_reset"](rt)
    """
    run(source, prelude="", PYTHONPATH=SUPPORT)
