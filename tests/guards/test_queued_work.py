"""Memory and streams while work is queued: what waits, what is kept alive, and what stays."""

import asyncio
import contextlib
import gc
import itertools
import signal
import threading
import weakref

import numpy as np
import pytest
import raw_calls as raw
from event_setups import interrupted, is_waiting, once, press_ctrl_c
from waiting import wait_until

import acl_guard as ag
from acl_guard import sim

pytestmark = pytest.mark.usefixtures("device")


def queue_fill(ptr, byte, stream):
    """Stands for a kernel: work that the guards do not know of."""
    raw.ok("aclrtMemsetAsync", ptr, 8, byte, 8, stream.handle)


def test_plain_copies_wait_for_queued_ones_and_arrays_do_not():
    with (
        ag.no_leaks(),
        ag.Stream() as stream,
        ag.HostBuffer(8) as host,
        ag.DeviceBuffer(8) as buffer,
    ):
        host.fill(0)
        buffer[4:].fill(5, stream)
        buffer[4:].copy_to(host[:4], stream)
        assert host.array()[0] == 0
        assert host.to_numpy().tolist() == [5] * 4 + [0] * 4


def test_closing_waits_for_queued_copies_through_slices_and_arrays():
    with ag.no_leaks(), ag.Stream() as stream, ag.DeviceBuffer(8) as result:
        with ag.HostBuffer(8) as host, ag.DeviceBuffer(16) as middle:
            host.fill(3)
            middle[8:].copy_from(host.array(), stream)
            result.copy_from(middle[8:], stream)
        assert sim.usage().host_memory == 0
        assert result.to_numpy().tolist() == [3] * 8


def test_a_copy_within_the_host_keeps_its_place_on_the_stream():
    with ag.Stream() as stream, ag.HostBuffer(8) as host:
        queue_fill(host.ptr, 2, stream)
        host.copy_to(result := bytearray(8), stream)
        assert result == bytes([2] * 8)


def test_record_stream_covers_kernels_launched_after_a_synchronize():
    with ag.no_leaks(), ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        buffer.record_stream(stream)
        stream.synchronize()
        queue_fill(buffer.ptr, 1, stream)
        assert buffer.to_numpy()[0] == 1
        queue_fill(buffer.ptr, 2, stream)


def test_a_buffer_whose_work_has_run_does_not_wait_for_later_work():
    with ag.Stream() as stream, ag.DeviceBuffer(8) as other:
        buffer = ag.DeviceBuffer(8)
        buffer.fill(1, stream)
        stream.synchronize()
        with sim.paused(stream):
            other.fill(1, stream)
            buffer.close(timeout=0)
        assert buffer.closed


def test_closing_a_stream_runs_its_work_and_frees_its_buffers_from_it():
    with ag.no_leaks(), ag.DeviceBuffer(8) as buffer:
        with ag.Stream() as stream:
            buffer.record_stream(stream)
            buffer.fill(9, stream)
        assert buffer.to_numpy()[0] == 9


def test_an_array_lives_until_its_copy_has_run_and_no_longer():
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        source = np.full(8, 4, np.uint8)
        alive = weakref.ref(source)
        buffer.copy_from(source, stream)
        del source
        assert alive() is not None
        stream.synchronize()
        assert alive() is None
        assert buffer.to_numpy()[0] == 4


def test_a_stream_that_is_never_synchronized_keeps_a_bounded_number_of_arrays():
    alive = weakref.WeakValueDictionary()
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        for step in range(3000):
            alive[step] = source = np.zeros(8, np.uint8)
            buffer.copy_from(source, stream)
        assert len(alive) < 1100


def test_an_owner_lives_until_work_on_its_memory_has_run():
    with ag.Stream() as stream, ag.DeviceBuffer(16) as memory:
        owner = np.zeros(1)
        alive = weakref.ref(owner)
        ag.DeviceBuffer.from_ptr(memory.ptr + 8, 8, owner)[:4].fill(1, stream)
        del owner
        assert alive() is not None
        stream.synchronize()
        assert alive() is None


def test_memory_stays_when_its_wait_times_out_until_a_later_close():
    def give_up():
        with ag.no_leaks():
            buffers.append(ag.DeviceBuffer(8))
            buffers[0].fill(1, stream)
            with pytest.raises(ag.AclTimeoutError, match=r"0\.02 s"):
                buffers[0].close(timeout=0.02)

    buffers = []
    with ag.Stream() as stream:
        with sim.paused(stream), pytest.raises(ag.LeakError, match="wait for its queued work"):
            give_up()
        (buffer,) = buffers
        assert buffer.closed
        assert sim.usage().device_memory == 1
        buffer.close()
        assert sim.usage().device_memory == 0


def test_a_failed_wait_does_not_hide_the_blocks_own_error(caplog):
    def work(buffer):
        with buffer:
            buffer.fill(1, stream)
            sim.fail_stream(stream)
            raise KeyError("mine")

    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        with pytest.raises(KeyError, match="mine"):
            work(buffer)
        assert "507015" in caplog.text
        assert sim.usage().device_memory == 1
        with pytest.raises(ag.AclError, match="AICORE_EXCEPTION"):
            stream.synchronize()
        sim.fail_stream(stream, 0)


def test_synchronize_times_out_and_query_does_not_wait():
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        assert stream.query()
        with sim.paused(stream):
            buffer.fill(1, stream)
            assert not stream.query()
            for timeout in (0, 0.03):
                with pytest.raises(ag.AclTimeoutError) as caught:
                    stream.synchronize(timeout)
                assert caught.value.code == 507046
        stream.synchronize(timeout=10)
        assert stream.query()


def test_ctrl_c_ends_a_wait_and_leaves_busy_memory_alone():
    def interrupted():
        with buffer:
            buffer.fill(1, stream)
            with once(is_waiting, press_ctrl_c):
                stream.synchronize()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer, sim.paused(stream):
        with pytest.raises(KeyboardInterrupt):
            interrupted()
        assert sim.usage().device_memory == 1
    signal.signal(signal.SIGINT, before)


def test_a_wait_ends_on_a_stream_that_another_thread_keeps_busy():
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        stop = threading.Event()

        def produce():
            while not stop.is_set():
                buffer.fill(1, stream)

        producer = threading.Thread(target=produce)
        producer.start()
        try:
            for _ in range(5):
                stream.synchronize(timeout=30)
            assert producer.is_alive()
        finally:
            stop.set()
            producer.join()


def test_awaiting_a_stream_lets_other_tasks_run():
    async def main():
        with ag.Stream() as stream, ag.HostBuffer(8) as host:
            host.fill(0)
            with sim.paused(stream):
                host.fill(6, stream)
                waiting = asyncio.ensure_future(stream.done())
                for _ in range(100):
                    await asyncio.sleep(0)
                assert not waiting.done()
            await waiting
            return int(host.array()[0])

    assert asyncio.run(main()) == 6


def test_other_codes_stream_is_used_and_not_destroyed():
    handle = raw.make("aclrtCreateStream")
    with ag.no_leaks(), ag.HostBuffer(8) as host:
        for value in (handle, 0):
            with ag.Stream.from_handle(value) as stream:
                assert stream.handle == value
                host.fill(value % 200, stream)
            assert host.array()[0] == value % 200
    stream = ag.Stream.from_handle(handle)
    raw.ok("aclrtDestroyStream", handle)
    for use in (stream.synchronize, lambda: ag.Stream.from_handle(handle)):
        with pytest.raises(ag.ClosedError):
            use()


def test_a_view_puts_off_the_release_and_is_a_leak_meanwhile():
    def keep_a_view():
        with ag.no_leaks(), ag.HostBuffer(8) as host:
            views.append(host.array()[2:])

    views = []
    with pytest.raises(ag.LeakError, match="numpy view"):
        keep_a_view()
    views[0][:] = 1
    assert sim.usage().host_memory == 1
    views.clear()
    wait_until(lambda: not sim.usage().host_memory and not len(ag.snapshot()))
    assert len(ag.snapshot()) == 0


@pytest.mark.acl_allow_leaks(reason="drops guards")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_gate_finishes_the_release_of_an_older_guard_that_was_dropped_in_it():
    for _ in range(50):
        buffer = ag.DeviceBuffer(8)
        with ag.no_leaks():
            del buffer
        assert sim.usage().device_memory == 0


@pytest.mark.acl_allow_leaks(reason="drops a guard")
def test_a_dropped_guard_warns_is_a_leak_and_is_released_after_its_work():
    def drop():
        with ag.no_leaks():
            ag.DeviceBuffer(8).fill(1, stream)

    with (
        ag.Stream() as stream,
        pytest.warns(ResourceWarning, match=r"DeviceBuffer made at .*work.py:\d+ in drop"),
        pytest.raises(ag.LeakError) as caught,
    ):
        drop()
    (leak,) = caught.value.leaks
    assert (leak.kind, leak.bytes, leak.reclaimed) == ("device_memory", 8, True)
    assert not caught.value.findings
    assert sim.usage().handles == 0


def test_an_array_outlives_its_copy_wherever_ctrl_c_comes():
    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer:
        for nth in itertools.count():
            countdown, alive = itertools.count(nth, -1), weakref.ref(array := np.ones(8, np.uint8))
            sim.reset_counts()
            interrupted(countdown, buffer.copy_from, array, stream)
            del array
            assert alive() is not None or not sim.usage().calls["aclrtMemcpyAsync"], nth
            stream.synchronize(), stream.synchronize()
            assert alive() is None, nth
            if next(countdown) > 0:
                break


def test_an_owners_finalizer_runs_on_the_thread_that_waited():
    class Owner:
        def __del__(self):
            threads.append(threading.current_thread())

    threads = []
    with ag.Stream() as stream, ag.DeviceBuffer(16) as memory, contextlib.ExitStack() as pause:
        pause.enter_context(sim.paused(stream))
        ag.DeviceBuffer.from_ptr(memory.ptr + 8, 8, Owner()).fill(1, stream)
        with once(is_waiting, pause.close):
            stream.synchronize()
        assert threads == [threading.current_thread()]


def test_a_cancelled_wait_keeps_nothing_of_its_task():
    async def main(stream):
        waiting = asyncio.ensure_future(stream.done())
        await asyncio.sleep(0)
        waiting.cancel()
        return weakref.ref(asyncio.get_running_loop())

    with ag.Stream() as stream, ag.DeviceBuffer(8) as buffer, sim.paused(stream):
        buffer.fill(1, stream)
        loop = asyncio.run(main(stream))
        gc.collect()
        assert loop() is None


@pytest.mark.parametrize("guard", [ag.Stream, ag.Event, ag.EventPool, ag.Device, ag.Context])
def test_a_block_calls_a_subclass_s_own_close(guard):
    class Logged(guard):
        def close(self, timeout=60):
            closes.append(timeout)
            super().close(timeout)

    closes = []
    with Logged() as opened:
        pass
    assert (closes, opened.closed) == ([60], True)
