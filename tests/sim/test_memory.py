import ctypes
import mmap
import struct

import pytest

from acl_guard import sim

pytestmark = pytest.mark.acl_allow_leaks(reason="misuses the runtime, and tidies up by a reset")

SYNC, HBM, GRANULE = 1, 1, 2 << 20


def free_and_total(rt):
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert rt.GetMemInfo(HBM, ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value, total.value


@pytest.mark.parametrize(
    ("chip", "function", "size", "cost"),
    [
        ("910B", "Malloc", 1, 64),
        ("910B", "Malloc", 32, 64),
        ("910B", "MallocAlign32", 33, 64),
        ("950", "Malloc", 1, 32),
    ],
)
def test_padding_counts_against_the_device(idle, chip, function, size, cost):
    sim.configure(chip=chip, memory="1MiB")
    idle.SetDevice(0)
    assert idle.get(function, size, 0) % 64 == 0
    assert free_and_total(idle) == (2**20 - cost, 2**20)


def test_memory_runs_out_on_each_device_alone(rt):
    sim.configure(memory="1MiB")
    rt.device(600_000)
    assert rt.ask("Malloc", 600_000, 0)[0] == rt.ask("Malloc", 1 << 63, 0)[0] == 207001
    rt.SetDevice(1)
    assert rt.ask("Malloc", 600_000, 0)[0] == 0


def test_a_whole_card_costs_only_the_pages_touched(run):
    peak_kibibytes = run("""
        import resource
        rt.set_device(0)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        blocks = [rt.malloc_align32(1 << 30, 0) for _ in range(65)]
        assert [ret for _, ret in blocks] == [0] * 64 + [207001]
        assert rt.memset(blocks[63][0] + (1 << 30) - 1, 1, 1, 1) == 0
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(peak_kibibytes) < 32 << 10


def test_addresses_are_reused_and_fresh_memory_is_not_zero(run):
    run("""
        rt.set_device(0)
        first, _ = rt.malloc_host(100)
        rt.memset(first, 100, 0, 100)
        rt.free_host(first)
        assert rt.malloc_host(100) == (first, 0)
        assert 0 not in acl.util.ptr_to_bytes(first, 100)
    """)


def test_closing_a_device_reclaims_all_but_pinned_memory(rt):
    before = sim.usage().live
    device, pinned = rt.device(), rt.host(byte=3)
    rt.streams(1)
    rt.get("CreateEventWithFlag", SYNC)
    rt.ResetDevice(0)
    after = sim.usage()
    assert after.live - before == {"host_memory": 1}
    assert after.reclaimed == {"device_memory": 1, "stream": 1, "event": 1}
    assert (after.devices, after.device_bytes, after.stream_ids, after.event_ids) == (0, 0, 0, 0)
    assert ctypes.string_at(pinned, 1) == b"\x03"
    assert rt.Free(device) == 107000
    assert rt.violations() == ["stale-handle"]


def test_destroying_a_context_reclaims_only_its_streams(rt):
    context = rt.get("CreateContext", 0)
    rt.device(), rt.streams(1), rt.get("CreateEvent")
    rt.DestroyContext(context)
    assert sim.usage().reclaimed == {"stream": 1}


def test_a_copy_of_pageable_memory_is_done_when_it_returns(rt):
    device, result = rt.device(), ctypes.create_string_buffer(64)
    rt.fill(device, 5, 0)
    rt.copy(result, device, 0)
    assert result.raw == b"\x05" * 64


def test_a_copy_from_host_to_host_cannot_be_queued(rt):
    target, source = rt.host(), rt.host(byte=2)
    assert rt.MemcpyAsync(target, 64, source, 64, 0, 0) == 207000
    assert rt.Memcpy(target, 64, source, 64, 0) == 0
    assert rt.byte(target) == 2


def test_physical_memory_keeps_its_bytes_and_its_cost_until_freed_and_unmapped(rt):
    properties = struct.pack("5iQ", 0, 0, 4, 0, 1, 0)
    start = rt.get("ReserveMemAddress", 2 * GRANULE, 0, 0, 0)
    physical = rt.get("MallocPhysical", GRANULE, properties, 0)
    assert rt.MapMem(start, GRANULE, 0, physical, 0) == rt.Memset(start, 1, 7, 1) == 0
    assert rt.ReleaseMemAddress(start) == 107000
    assert rt.UnmapMem(start) == rt.MapMem(start + GRANULE, GRANULE, 0, physical, 0) == 0
    assert rt.FreePhysical(physical) == 0
    assert (rt.byte(start + GRANULE), sim.usage().device_bytes) == (7, GRANULE)
    assert rt.Memset(start, 1, 7, 1) == 107000
    assert rt.violations() == ["stale-handle"]
    assert rt.UnmapMem(start + GRANULE) == rt.ReleaseMemAddress(start) == 0
    assert sim.usage().device_bytes == 0


@pytest.mark.parametrize("end", ["target", "source"])
def test_freeing_under_a_queued_copy_is_a_violation(rt, end):
    ends = {"target": rt.device(), "source": rt.device()}
    rt.copy(*ends.values(), 0)
    assert rt.Free(ends[end]) == 0
    assert f"{ends[end]:#x}" in sim.violations()[0].message
    assert rt.SynchronizeStream(0) == 0
    assert rt.violations() == ["freed-while-queued"]


def test_a_free_that_waits_its_turn_is_no_violation(rt):
    pool = rt.get("MemPoolCreate", struct.pack("4iQ32x", 0, 0, 0, 1, 0))
    stream = rt.get("CreateStream")
    pooled, plain = rt.get("MemPoolMallocAsync", 64, pool, stream), rt.device()
    rt.copy(plain, pooled, stream)
    assert rt.MemPoolFreeAsync(pooled, stream) == rt.FreeWithDevSync(plain) == 0
    assert (sim.usage().device_bytes, rt.violations()) == (0, [])


@pytest.mark.parametrize("offset", [0, 31, 66])
def test_changing_a_pinned_source_under_a_queued_copy_is_a_violation(rt, offset):
    source, device = rt.host(67), rt.device(67)
    rt.copy(device, source, 0, 67)
    ctypes.memset(source + offset, 1, 1)
    rt.SynchronizeStream(0)
    assert rt.byte(device + offset) == 1
    assert rt.violations() == ["source-changed-while-queued"]


def test_a_source_may_be_filled_by_an_earlier_copy(rt):
    staging, target = rt.host(), rt.device()
    rt.fill(staging, 4, 0)
    rt.copy(target, staging, 0)
    rt.SynchronizeStream(0)
    assert (rt.byte(target), rt.violations()) == (4, [])


def test_a_source_may_be_filled_by_an_earlier_host_function(rt):
    staging, target = rt.host(), rt.device()
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda to: ctypes.memset(to, 4, 64))
    rt.LaunchHostFunc(0, function, staging)
    rt.copy(target, staging, 0)
    rt.SynchronizeStream(0)
    assert (rt.byte(target), rt.violations()) == (4, [])


def test_a_source_may_be_filled_before_the_record_that_its_copy_waits_for(rt):
    staging, target, (other,) = rt.host(), rt.device(), rt.streams(1)
    gate = rt.get("CreateEventWithFlag", SYNC)
    rt.StreamWaitEvent(0, gate)
    rt.copy(target, staging, 0)
    ctypes.memset(staging, 4, 64)
    rt.RecordEvent(gate, other)
    rt.SynchronizeStream(0)
    assert (rt.byte(target), rt.violations()) == (4, [])


def test_on_cann_5_pageable_memory_must_outlive_its_copy(idle):
    sim.configure(cann=5)
    idle.SetDevice(0)
    target = idle.device()
    with mmap.mmap(-1, 64 << 20) as pages:
        idle.copy(target, ctypes.addressof(ctypes.c_char.from_buffer(pages)), 0)
    assert idle.SynchronizeStream(0) == 0
    assert idle.violations() == ["freed-while-queued"]


def test_a_copy_out_of_bounds_succeeds_but_harms_no_neighbour(rt):
    blocks = sorted(rt.host() for _ in range(2))
    assert rt.Memset(blocks[0] + 60, 200, 1, 200) == 0
    assert [rt.byte(at) for at in (blocks[0] + 63, blocks[1])] == [1, 0]
    assert rt.violations() == ["copy-out-of-bounds"]


def test_stale_handles_are_errors_and_violations(rt):
    (stream,), event, memory = rt.streams(1), rt.get("CreateEvent"), rt.device()
    rt.DestroyStream(stream), rt.DestroyEvent(event), rt.Free(memory)
    assert rt.SynchronizeStream(stream) == rt.RecordEvent(event, 0) == 107017
    assert rt.DestroyEvent(0xDEAD) == 107017
    assert rt.Free(memory) == rt.Memset(memory, 1, 0, 1) == 107000
    assert rt.violations() == ["stale-handle"] * 5


def test_the_observer_hears_of_a_violation_with_the_mark_of_its_task(run, folder):
    heard = run(f"""
        from ctypes import CDLL, CFUNCTYPE, c_char_p, c_uint32
        marks = iter([41, 42])
        mark = CFUNCTYPE(c_uint32)(lambda: next(marks))
        report = CFUNCTYPE(None, c_char_p, c_char_p, c_uint32)(lambda c, _, m: print(c.decode(), m))
        CDLL({str(folder / "libascendcl.so")!r}).aclsimSetObserver(mark, report)
        rt.set_device(0)
        blocks = [rt.malloc(8, 0)[0] for _ in range(2)]
        for block in blocks:
            rt.memset_async(block, 8, 0, 8, 0)
        rt.free(blocks[1]), rt.free(blocks[1])
    """)
    assert heard.splitlines() == ["freed-while-queued 42", "stale-handle 0"]
