"""Guards that are garbage-collected while they are open."""

import ctypes
import gc
import weakref

import pytest
import raw_calls as raw
from waiting import wait_until

import acl_guard as ag
from acl_guard import sim


class Tensor:
    pass


@pytest.mark.acl_allow_leaks(reason="leaves a buffer for the device to close")
def test_a_dropped_device_warns_and_does_not_disable_a_later_teardown():
    with pytest.warns(ResourceWarning, match=r"Device made at .*test_dropped.py:\d+"):
        ag.Device(0)
    with ag.no_leaks(), ag.DeviceBuffer(8) as buffer:  # Its thread still has the device.
        buffer.fill(1)
    with pytest.warns(ResourceWarning, match="Still open"), ag.Device(0):
        forgotten = ag.DeviceBuffer(8)
    assert (forgotten.closed, sim.usage().devices) == (True, 0)


def test_dropped_memory_does_not_wait_for_an_empty_stream(device):
    with ag.Stream() as stream, ag.DeviceBuffer(4096) as arena, ag.DeviceBuffer(1 << 16) as other:
        alive = weakref.ref(tensor := Tensor())
        with sim.paused(stream):
            raw.ok("aclrtMemsetAsync", arena.ptr + 512, 8, 1, 8, stream.handle)
            ag.DeviceBuffer.from_ptr(arena.ptr + 512, 64, tensor).record_stream(stream)
            del tensor
            assert alive() is not None
        while alive():  # The stream is never empty, and nothing here waits for it.
            for _ in range(100):
                other.fill(1, stream)


def test_many_dropped_views_share_their_fences(device):
    with ag.Stream() as stream, ag.DeviceBuffer(4096) as arena:
        tensors = weakref.WeakSet()
        with sim.paused(stream):
            arena.fill(0, stream)
            sim.reset_counts()
            for _ in range(300):
                tensors.add(tensor := Tensor())
                ag.DeviceBuffer.from_ptr(arena.ptr + 512, 64, tensor).record_stream(stream)
            del tensor
            assert len(tensors) == 300
        wait_until(lambda: not tensors)
        assert sim.usage().calls["aclrtRecordEvent"] < 30


def test_a_dropped_view_does_not_undo_its_buffers_recorded_streams(device):
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        buffer.record_stream(stream)
        with ag.no_leaks():
            ag.DeviceBuffer.from_ptr(buffer.ptr, 8, Tensor())
            gc.collect()
        raw.ok("aclrtMemsetAsync", buffer.ptr, 8, 7, 8, stream.handle)
        assert buffer.to_numpy()[0] == 7


def test_dropping_memory_never_waits_for_its_stream(device):
    """That wait would be told of a failed task, which the stream's owner would then miss."""
    with ag.Stream() as stream, ag.DeviceBuffer(4096) as arena:
        alive = weakref.ref(tensor := Tensor())
        raw.ok("aclrtMemsetAsync", arena.ptr + 512, 8, 1, 8, stream.handle)
        sim.reset_counts()
        ag.DeviceBuffer.from_ptr(arena.ptr + 512, 64, tensor).record_stream(stream)
        del tensor
        wait_until(lambda: alive() is None)
        assert not [name for name in sim.usage().calls if "Synchronize" in name]


@pytest.mark.parametrize("cann", [9, 8.5, 8.1], indirect=True)
def test_memory_that_is_dropped_during_a_capture_waits_for_its_end(device):
    with ag.Stream() as stream, ag.DeviceBuffer(4096) as arena:
        alive, graph = weakref.ref(tensor := Tensor()), ctypes.c_uint64()
        sim.clear_logged_errors()
        raw.ok("aclmdlRICaptureBegin", stream.handle, 2)
        with ag.no_leaks():  # Does the releases that can be done.
            ag.DeviceBuffer.from_ptr(arena.ptr + 512, 64, tensor).record_stream(stream)
            del tensor
        assert alive() is not None
        raw.ok("aclmdlRICaptureEnd", stream.handle, ctypes.byref(graph))
        wait_until(lambda: alive() is None)
        stream.synchronize()
        raw.ok("aclmdlRIDestroy", graph)
        assert sim.logged_errors() == []


def test_a_frameworks_stream_is_not_kept_once_nothing_uses_it(device):
    with ag.Stream() as ours:
        theirs = Tensor()
        alive = weakref.ref(theirs)
        handle = raw.make("aclrtCreateStream")
        theirs.npu_stream = handle
        with ag.DeviceBuffer(8) as buffer:
            buffer.fill(1, theirs)
        ours.wait_stream(theirs)
        del theirs
        assert alive() is None
        raw.ok("aclrtDestroyStream", handle)
