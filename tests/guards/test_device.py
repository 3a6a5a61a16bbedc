import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import raw_calls as raw

import acl_guard as ag
from acl_guard import sim


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_the_first_guard_sets_the_device_and_the_last_resets_it():
    sim.reset_counts()
    with ag.Device(0) as outer:
        with ag.Device(0) as inner, ag.DeviceBuffer(8):
            pass
        assert (inner.closed, outer.closed, sim.usage().devices) == (True, False, 1)
    outer.close()
    usage = sim.usage()
    assert (usage.devices, usage.calls["aclrtSetDevice"], usage.calls["aclrtResetDevice"]) == (
        0,
        1,
        1,
    )
    assert not usage.calls["aclFinalize"]


def test_blocks_put_back_the_context_that_was_current():
    with ag.Device(0) as zero:
        default = raw.context()
        with ag.Device(1):
            one = raw.context()
            with ag.Context(zero) as explicit:
                assert raw.context() == explicit.handle
                with zero.current():
                    assert raw.context() == default
                assert raw.context() == explicit.handle
            assert raw.context() == one != default
        assert raw.context() == default
    assert raw.context() is None


def test_closing_out_of_order_leaves_the_thread_on_its_device():
    zero, one = ag.Device(0), ag.Device(1)
    context = raw.context()
    zero.close()
    assert raw.context() == context
    one.close()
    assert sim.usage().devices == 0


def test_guards_run_under_their_own_context_from_anywhere():
    with ag.no_leaks(), ag.Device(0) as zero, ag.Device(1):
        mine = raw.context()
        stream, buffer = ag.Stream(device=zero), ag.DeviceBuffer(8, device=0)
        assert {group.site.device for group in ag.snapshot().by_site()} == {0}
        buffer.fill(1, stream)
        on_a_new_thread(lambda: buffer[4:].fill(2, stream))
        assert on_a_new_thread(buffer.to_numpy).tolist() == [1] * 4 + [2] * 4
        on_a_new_thread(buffer.close)
        stream.close()
        assert raw.context() == mine


@pytest.mark.any_runtime
@pytest.mark.parametrize("make", [ag.Stream, ag.Event, lambda: ag.DeviceBuffer(8)])
def test_a_thread_without_a_device_is_told_how_to_get_one(device, make):
    def bound():
        with device.current():
            make().close()

    with ag.no_leaks():
        with pytest.raises(ag.AclError, match=r"device\.current\(\)") as caught:
            on_a_new_thread(make)
        on_a_new_thread(bound)
    assert caught.value.code == 107002


@pytest.mark.any_runtime
@pytest.mark.parametrize(
    ("index", "words"), [(99, r"there are \d+ devices"), (-1, "negative"), ("0", "whole number")]
)
def test_a_device_that_is_not_there_is_refused(device, index, words):
    before = raw.context()
    with ag.no_leaks(), pytest.raises(ag.AclGuardError, match=words):
        ag.Device(index)
    assert raw.context() == before


def test_device_figures(configure):
    configure(chip="310P", memory="1GiB", streams=9)
    with ag.Device(0) as device:
        assert device.limits[1:] == (9, 1023, 1024)
        before = device.memory_info()
        with ag.DeviceBuffer(1 << 20):
            assert before.total == 1 << 30
            assert before.free - device.memory_info().free >= 1 << 20


def test_device_synchronize_covers_its_contexts_and_other_codes_streams(device):
    foreign = raw.make("aclrtCreateStream")
    with ag.HostBuffer(2) as host, ag.Context(device), ag.Stream() as stream:
        host.fill(0)
        host[:1].fill(1, stream)
        with device.current():
            raw.ok("aclrtMemsetAsync", host.ptr + 1, 1, 2, 1, foreign)
        with sim.paused(stream), pytest.raises(ag.AclTimeoutError):
            device.synchronize(timeout=0.02)
        device.synchronize()
        assert host.array().tolist() == [1, 2]
    raw.ok("aclrtDestroyStream", foreign)


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.acl_allow_leaks(reason="leaves guards for the device to close")
def test_closing_releases_open_guards_safely_and_reports_each(explicit):
    guards, order = [], []

    def forget():
        with ag.no_leaks(), ag.Device(0), ag.Context(0) if explicit else contextlib.nullcontext():
            stream, host, buffer = ag.Stream(), ag.HostBuffer(8), ag.DeviceBuffer(8)
            buffer.copy_from(host, stream)
            model = ag.Owned("model", lambda _: order.append(sim.usage().device_memory))
            guards.extend([stream, host, buffer, ag.Event(), model])

    sim.reset_counts()
    with pytest.warns(ResourceWarning, match="Still open"), pytest.raises(ag.LeakError) as caught:
        forget()
    kinds = sorted(leak.kind for leak in caught.value.leaks if leak.reclaimed)
    assert kinds == ["device_memory", "event", "host_memory", "owned", "stream"]
    assert (caught.value.findings, order) == ([], [1])
    assert all(guard.closed for guard in guards)
    assert (sim.usage().handles, sim.usage().devices, sim.usage().reclaimed.total()) == (0, 0, 0)


@pytest.mark.acl_allow_leaks(reason="leaves a context for the device to close")
def test_a_device_closes_its_forgotten_contexts():
    with pytest.warns(ResourceWarning, match="Still open"), ag.Device(0) as device:
        kept = ag.Context(device), ag.Stream()
    assert [guard.closed for guard in kept] == [True, True]
    assert (sim.usage().handles, sim.usage().devices) == (0, 0)


@pytest.mark.acl_allow_leaks(reason="closes the device before a buffer")
def test_a_device_that_other_code_has_set_stays_theirs():
    raw.ok("aclrtSetDevice", 0)
    ptr = raw.make("aclrtMalloc", 8, 0)
    with ag.DeviceBuffer(8), ag.Device(0):
        pass
    raw.ok("aclrtFree", ptr)
    raw.ok("aclrtResetDevice", 0)
    assert sim.usage().devices == 0


def test_a_device_with_other_codes_handles_is_not_reset_under_them():
    with ag.Device(0):
        ptr = raw.make("aclrtMalloc", 8, 0)
    raw.ok("aclrtFree", ptr)
    ag.Device(0).close()
    assert sim.usage().devices == 0


def test_a_view_keeps_its_device_alive():
    with ag.Device(0), ag.HostBuffer(8) as host:
        view = host.array()
    view[:] = 1
    assert sim.usage().devices == 1
    with ag.no_leaks():
        del view
        gc.collect()
    assert (sim.usage().handles, sim.usage().devices) == (0, 0)


@pytest.mark.acl_allow_leaks(reason="resets the device under open guards")
def test_no_stale_handle_is_passed_on_after_other_code_resets_the_device(cann):
    sim.clear_violations()
    with (
        ag.Device(0) as device,
        ag.Stream() as stream,
        ag.DeviceBuffer(8) as buffer,
        ag.Event() as event,
    ):
        buffer.fill(1, stream)
        stream.synchronize()
        raw.ok("aclrtResetDevice" if cann == 5 else "aclrtResetDeviceForce", 0)
        with ag.Device(0), ag.Stream() as successor, ag.DeviceBuffer(8):
            assert all(guard.closed for guard in (device, stream, buffer, event))
            for use in (stream.synchronize, buffer.to_numpy, device.memory_info):
                with pytest.raises(ag.ClosedError):
                    use()
            stream.close()
            assert successor.query()
    assert (sim.violations(), sim.usage().devices) == ([], 0)


def test_running_out_of_streams_names_the_line_at_once(configure):
    configure(streams=8)
    exhausted = pytest.raises(ag.StreamsExhaustedError, match=r"6 streams at .*test_device.py:\d+")
    with ag.Device(0), contextlib.ExitStack() as stack, exhausted:
        _ = [stack.enter_context(ag.Stream()) for _ in range(8)]


def test_a_retry_ends_at_an_error_that_waiting_cannot_mend(configure):
    configure(busy=True)
    fault = ag.testing.fail("aclrtSetDevice", after=1, code=507899)
    with fault, pytest.raises(ag.AclError) as caught:
        ag.Device(0, busy_timeout=5)
    assert caught.value.code == 507899


def test_a_busy_device_is_retried_and_then_gets_the_remedies(configure, caplog):
    configure(busy=0.3)
    ag.Device(0).close()
    assert "Retrying" in caplog.text
    configure(busy=True)
    with pytest.raises(ag.AclError, match=r"(?s)507033.*wait a minute.*npu-smi.*limits.*reboot"):
        ag.Device(0, busy_timeout=0.05)


@pytest.mark.acl_allow_leaks(reason="leaves a context for the device to close")
def test_a_device_closes_a_context_that_was_made_under_other_codes_reference():
    raw.ok("aclrtSetDevice", 0)
    context = ag.Context(0)
    raw.ok("aclrtResetDevice", 0)
    ag.Device(0).close()
    assert (context.closed, sim.usage().devices) == (True, 0)


def test_another_kind_of_handle_is_not_taken_for_a_stream(device):
    with ag.Event() as event, pytest.raises(ag.MisuseError, match="Give a stream's"):
        ag.Stream.from_handle(event.handle)


def test_running_out_of_memory_on_another_device_names_its_holders():
    with ag.Device(1) as one, ag.DeviceBuffer(1 << 20), ag.Device(0):
        context = raw.context()
        with pytest.raises(ag.OutOfMemoryError, match=r"holds 1\.0 MiB"):
            ag.DeviceBuffer(1 << 50, device=one)
        assert raw.context() == context


def test_an_inner_device_does_not_change_the_outer_ones_busy_timeout(caplog):
    with ag.Device(0, busy_timeout=0):
        ag.Device(0).close()
        with ag.testing.fail("stream", code=507033), pytest.raises(ag.AclError, match="507033"):
            ag.Stream()
    assert "Retrying" not in caplog.text
