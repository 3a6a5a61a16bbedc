"""The rules of pools, and of registered, physical and exported memory."""

import ctypes
import mmap
import struct

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

GRANULE = 2 << 20
MAPPED, PINNED = 2, 0x10000000


def physical_on(device, attribute=4):
    return struct.pack("5iQ", 0, 0, attribute, device, 1, 0)


@pytest.fixture
def page():
    with mmap.mmap(-1, 4096) as memory:
        yield ctypes.addressof(ctypes.c_char.from_buffer(memory))


@pytest.fixture
def pool(rt):
    return rt.get("MemPoolCreate", struct.pack("4iQ32x", 0, 0, 0, 1, 2 * GRANULE))


def test_a_pool_gives_whole_granules_until_it_is_empty(rt, pool):
    stream = rt.get("CreateStream")
    assert rt.ask("MemPoolMallocAsync", 0, pool, stream) == (0, 0)
    assert [rt.ask("MemPoolMallocAsync", 1, pool, stream)[0] for _ in range(3)] == [0, 0, 507000]


def test_a_pools_block_is_taken_and_freed_only_on_a_named_stream(rt, pool):
    stream = rt.get("CreateStream")
    assert rt.ask("MemPoolMallocAsync", 64, pool, 0)[0] == 100000
    block = rt.get("MemPoolMallocAsync", 64, pool, stream)
    assert (rt.Free(block), rt.MemPoolFreeAsync(block, 0)) == (107000, 507000)
    assert rt.elsewhere("MemPoolFreeAsync", block, stream) == 107003
    assert rt.MemPoolFreeAsync(block, stream) == 0


def test_freeing_other_memory_in_a_streams_order_is_a_host_function(rt):
    stream = rt.get("CreateStream")
    assert rt.MemPoolFreeAsync(rt.device(), stream) == rt.SynchronizeStream(stream) == 0
    assert (sim.usage().device_bytes, rt.SubscribeReport(77, stream)) == (0, 107011)


def test_pinned_memory_can_be_mapped_later_but_not_registered_again(rt, page):
    assert rt.HostRegisterV2(page, 64, PINNED) == 0
    assert rt.HostRegisterV2(page, 64, MAPPED) == 507910
    assert rt.ask("HostGetDevicePointer", page, 0, at=1)[0] == 107000
    assert rt.get("HostRegister", page, 4096, 0, at=3) == page
    assert rt.get("HostGetDevicePointer", page + 100, 0, at=1) == page + 100
    assert rt.elsewhere("HostUnregister", page) == 107002
    assert [rt.HostUnregister(page) for _ in range(2)] == [0, 507911]
    assert rt.violations() == ["stale-handle"]


def test_registering_tells_a_thread_once_that_its_device_was_reset(rt, page):
    assert rt.elsewhere("ResetDevice", 0) == 0
    assert [rt.HostRegisterV2(page, 64, MAPPED) for _ in range(2)] == [507033, 107002]


def test_flags_and_sizes_are_checked(rt, page):
    start = rt.get("ReserveMemAddress", GRANULE, 0, 0, 0)
    physical = rt.get("MallocPhysical", GRANULE, physical_on(0), 0)
    assert rt.HostRegisterV2(page, 64, 0) == rt.HostRegisterV2(page, 64, 1) == 107000
    assert rt.ask("HostRegister", page, 64, 3, at=3)[0] == 207000
    assert rt.ask("MemAllocManaged", 0, 1)[0] == rt.ask("CreateNotify", 2)[0] == 107000
    assert rt.ask("MemExportToShareableHandle", physical, 0, 2, at=3)[0] == 107000
    assert rt.MapMem(start, GRANULE, 0, physical, 1) == 100000
    assert rt.ask("MallocPhysical", GRANULE, physical_on(0), 1)[0] == 100000
    assert rt.ask("MallocPhysical", GRANULE, physical_on(0, attribute=2), 0)[0] == 100000
    assert rt.ask("MallocPhysical", GRANULE, physical_on(2), 0)[0] == 107001
    assert rt.FreePhysical(physical) == rt.ReleaseMemAddress(start) == 0


def test_physical_memory_is_on_the_device_that_its_properties_name(rt):
    handle = ctypes.c_size_t()
    assert rt.elsewhere("MallocPhysical", ctypes.byref(handle), GRANULE, physical_on(1), 0) == 0
    assert (rt.ResetDevice(0), sim.usage().physical_memory) == (0, 1)
    assert rt.FreePhysical(handle) == 0


def test_a_mapping_with_no_access_is_usable_once_access_is_set(rt):
    start = rt.get("ReserveMemAddress", GRANULE, 0, 0, 0)
    physical = rt.get("MallocPhysical", GRANULE, physical_on(0), 0)
    assert rt.MemMapNoAccess(start, GRANULE, 0, physical, 0) == 0
    assert (rt.Memset(start, 1, 7, 1), rt.violations()) == (107000, ["stale-handle"])
    assert rt.MemSetAccess(start, GRANULE, struct.pack("3i12x", 3, 0, 1), 1) == 0
    assert (rt.Memset(start, 1, 7, 1), rt.byte(start), rt.UnmapMem(start)) == (0, 7, 0)
    assert rt.FreePhysical(physical) == rt.ReleaseMemAddress(start) == 0


def test_an_exporter_closes_its_key_too(rt):
    key = ctypes.create_string_buffer(65)
    assert rt.IpcMemGetExportKey(rt.device(), 64, key, 65, 0) == 0
    assert (sim.usage().ipc_memory, rt.elsewhere("IpcMemClose", key)) == (1, 107002)
    assert [rt.IpcMemClose(key) for _ in range(2)] == [0, 107000]


def test_the_kind_of_a_queued_copy_matters_only_when_an_end_is_pageable(rt):
    device, pinned, to_host = rt.device(), rt.host(), 2
    assert rt.MemcpyAsync(device, 1, pinned, 1, to_host, 0) == 0
    assert rt.MemcpyAsync(device, 1, b"x", 1, to_host, 0) == 107000


def test_a_copy_of_pageable_memory_takes_a_stream_of_any_context(rt):
    stream, device = rt.get("CreateStream"), rt.device()
    rt.SetDevice(1)
    assert rt.MemcpyAsync(device, 1, rt.host(), 1, 1, stream) == 107003
    assert (rt.MemcpyAsync(device, 1, b"x", 1, 1, stream), rt.byte(device)) == (0, ord("x"))
