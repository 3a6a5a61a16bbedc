"""Copies that hardware would get wrong in silence, and the life of other code's memory."""

import gc
import threading
import weakref

import numpy as np
import pytest
import raw_calls as raw

import acl_guard as ag
from acl_guard import sim

pytestmark = pytest.mark.usefixtures("device")


class Owner:
    pass


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("view_of", [lambda a: a[::2], lambda a: memoryview(a)[:4]])
def test_any_view_of_pinned_memory_is_read_after_its_work(queued, view_of):
    with ag.Stream() as stream, ag.HostBuffer(8) as host, ag.DeviceBuffer(4) as buffer:
        host.fill(0)
        host.fill(7, stream)
        buffer.copy_from(view_of(host.array()), stream if queued else None)
        assert buffer.to_numpy().tolist() == [7] * 4


def test_a_strided_view_of_pinned_memory_is_written_after_its_work():
    with ag.Stream() as stream, ag.HostBuffer(4) as host, ag.DeviceBuffer(2) as buffer:
        buffer.fill(2)
        host.fill(1, stream)
        buffer.copy_to(host.array()[::2])
        assert host.to_numpy().tolist() == [2, 1, 2, 1]


def test_a_transposed_array_is_read_after_the_copy_that_fills_it():
    array = np.zeros((2, 2), np.uint8)
    with ag.Stream() as s, ag.DeviceBuffer.from_numpy(b"abcd") as first:
        first.copy_to(array, s)
        with ag.DeviceBuffer.from_numpy(array.T, s) as second:
            assert second.to_numpy().tobytes() == b"acbd"


@pytest.mark.parametrize("kind", [ag.DeviceBuffer, ag.HostBuffer])
def test_an_overlapping_copy_is_refused(kind):
    with kind(4) as buffer:
        buffer.copy_from(b"abcd")
        with pytest.raises(ag.MisuseError, match="overlap"):
            buffer[1:].copy_from(buffer[:3])
        buffer.copy_from(buffer)
        buffer[2:].copy_from(buffer[:2])
        assert buffer.to_numpy().tobytes() == b"abab"


def test_a_stream_of_another_device_is_refused():
    with ag.DeviceBuffer(8) as here, ag.Device(1), ag.Stream() as stream:
        for use in (lambda: here.fill(1, stream), lambda: here.copy_from(bytes(8), stream)):
            with pytest.raises(ag.MisuseError, match="another device"):
                use()
        with ag.DeviceBuffer(8) as there, ag.HostBuffer(8, device=0) as host:
            host.fill(3)
            there.copy_from(host, stream)
            there.copy_to(here, stream)
        assert here.to_numpy().tolist() == [3] * 8


def test_a_destination_must_give_numpy_its_own_memory():
    class Table:
        def __init__(self, convert):
            self.values, self.convert = np.zeros((2, 2), np.uint8), convert

        def __array__(self, *_, **__):
            return self.convert(self.values)

    with ag.DeviceBuffer.from_numpy(b"abcd") as buffer:
        with pytest.raises(ag.InputError, match="only a copy of itself"):
            buffer.copy_to(Table(lambda values: values.copy()[:]))
        buffer.copy_to(table := Table(lambda values: values))
        assert table.values.tobytes() == b"abcd"


def test_an_array_over_other_codes_memory_keeps_its_owner():
    with ag.HostBuffer(16) as memory:
        alive = weakref.ref(owner := Owner())
        with ag.HostBuffer.from_ptr(memory.ptr + 8, 8, owner) as borrowed:
            array = borrowed.array()
        del owner
        assert alive() is not None
        del array
        assert alive() is None


def test_closing_a_slice_does_not_let_go_of_an_owner_that_work_needs():
    with ag.Stream() as stream, ag.DeviceBuffer(16) as memory:
        alive = weakref.ref(owner := Owner())
        with ag.DeviceBuffer.from_ptr(memory.ptr + 8, 8, owner)[:4] as part:
            part.fill(1, stream)
        del owner
        assert alive() is not None
        stream.synchronize()
        assert alive() is None


def test_a_dropped_view_keeps_its_owner_until_recorded_kernels_have_run():
    with ag.Stream() as stream, ag.DeviceBuffer(16) as memory:
        alive = weakref.ref(owner := Owner())
        with ag.no_leaks(), sim.paused(stream):
            raw.ok("aclrtMemsetAsync", memory.ptr + 8, 8, 1, 8, stream.handle)
            ag.DeviceBuffer.from_ptr(memory.ptr + 8, 8, owner).record_stream(stream)
            del owner
            assert alive() is not None
        gc.collect()
        assert alive() is None


def test_an_owned_pointer_is_freed_after_the_work_that_guards_queued_on_it():
    ptr = raw.make("aclrtMalloc", 8, 0)
    with ag.no_leaks(), ag.Stream() as stream, ag.HostBuffer(8) as host:
        host.fill(0)
        with ag.Owned(np.uint64(ptr), lambda _: raw.call("aclrtFree", ptr)):
            view = ag.DeviceBuffer.from_ptr(ptr, 8)
            view.fill(5, stream)
            view.copy_to(host, stream)
        assert host.array()[0] == 5


def test_memory_outlasts_work_on_a_stream_that_other_code_is_destroying():
    handle = raw.make("aclrtCreateStream")
    stream, buffer = ag.Stream.from_handle(handle), ag.DeviceBuffer(8)
    destroyer = threading.Thread(
        target=lambda context: (
            raw.ok("aclrtSetCurrentContext", context),
            raw.ok("aclrtDestroyStream", handle),
        ),
        args=[raw.context()],
    )
    with sim.paused(handle):
        buffer.fill(1, stream)
        destroyer.start()
        while not stream.closed:
            destroyer.join(0.001)
        with pytest.raises(ag.AclTimeoutError):
            buffer.close(timeout=0.02)
    destroyer.join()
    buffer.close()
    assert sim.usage().handles == 0
