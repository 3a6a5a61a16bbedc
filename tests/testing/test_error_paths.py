"""`fail`, `sweep_failures` and `assert_steady`."""

import collections
import contextlib
import functools

import pytest

import acl_guard as ag
from acl_guard import testing


@pytest.mark.any_runtime
@pytest.mark.parametrize(
    ("what", "make", "error"),
    [
        ("device_memory", lambda: ag.DeviceBuffer(8), ag.OutOfMemoryError),
        ("aclrtMallocHost", lambda: ag.HostBuffer(8), ag.OutOfMemoryError),
        ("stream", lambda: ag.Stream(), ag.StreamsExhaustedError),
        (None, lambda: ag.Event(), ag.EventsExhaustedError),
    ],
)
def test_fail_lets_some_pass_and_fails_one(device, what, make, error):
    with testing.fail(what, after=1) as fault:
        make().close()
        assert not fault.fired
        with pytest.raises(error):
            make()
        make().close()
    assert fault.fired


def test_fail_counts_only_what_it_names_and_reaches_pyacl(device):
    import acl

    with testing.fail("stream", code=507033) as fault, ag.DeviceBuffer(8):
        assert acl.rt.create_stream()[1] == 507033
    assert fault.function == "aclrtCreateStream"
    with testing.fail("stream") as unused:
        pass
    ag.Stream().close()
    assert not unused.fired


@pytest.mark.parametrize(
    "arguments", [{"what": "streams"}, {"what": 3}, {"after": -1}, {"after": 1.5}, {"code": 0}]
)
def test_fail_refuses_what_it_cannot_do(arguments):
    with pytest.raises(ag.InputError):
        testing.fail(**arguments)


def test_only_one_fault_is_armed_at_a_time(device):
    with testing.fail() as fault:
        with pytest.raises(ag.MisuseError), testing.fail():
            pass
        with pytest.raises(ag.OutOfMemoryError):
            ag.DeviceBuffer(8)
    assert fault.fired


@pytest.mark.any_runtime
def test_a_sweep_gives_the_paths_that_it_took(device):
    def careful():
        with ag.Stream(), contextlib.suppress(MemoryError), ag.DeviceBuffer(8):
            pass

    first, second = testing.sweep_failures(careful)
    assert (first.after, first.function) == (0, "aclrtCreateStream")
    assert "StreamsExhaustedError" in first.error
    assert second == (1, "aclrtMalloc", "")
    assert len(testing.sweep_failures(careful, "stream")) == 1


@pytest.mark.any_runtime
def test_a_sweep_reports_every_path_that_leaks(leak):
    def careless():
        buffers = [leak(8), leak(16), leak(32)]
        for buffer in buffers:
            buffer.close()

    with pytest.raises(ag.LeakError, match=r"^2 of 4 paths are not clean") as caught:
        testing.sweep_failures(careless)
    assert "With aclrtMalloc failed (after=2), it raised" in str(caught.value)
    assert sum(group.bytes for group in caught.value.leaks) == 8 + 8 + 16


@pytest.mark.acl_allow_leaks(reason="frees twice")
def test_a_sweep_reports_misuse_on_an_error_path(device):
    import acl

    def careless():
        pointer = ag.check(acl.rt.malloc(8, 0))
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(acl.rt.free, pointer)
            stream, code = acl.rt.create_stream()
            acl.rt.free(pointer) if code else acl.rt.destroy_stream(stream)

    with pytest.raises(ag.LeakError, match=r"(?s)1 of 3.*after=1\), it returned.*double-release"):
        testing.sweep_failures(careless)
    ag.sim.clear_violations()


@pytest.mark.any_runtime
def test_a_cache_that_fills_hides_no_path(leak):
    cached = functools.cache(ag.keep("cache")(leak))

    def careless():
        cached(1), cached(2), cached(3)
        first = leak()
        leak().close()
        first.close()
        leak().close()

    with pytest.raises(ag.LeakError, match="after=1"):
        testing.sweep_failures(careless)


def test_a_sweep_that_cannot_be_trusted_fails(leak):
    async def coroutine():
        pass

    with pytest.raises(ag.LeakError, match="no error path was tried"):
        testing.sweep_failures(lambda: None)
    with pytest.raises(ag.LeakError, match="With no failure"):
        testing.sweep_failures(leak)
    with pytest.raises(ZeroDivisionError):
        testing.sweep_failures(lambda: 1 / 0)
    with pytest.raises(ag.InputError, match="more than 2"):
        testing.sweep_failures(lambda: [leak().close() for _ in range(3)], limit=2)
    for check in (testing.sweep_failures, testing.assert_steady):
        with pytest.raises(TypeError, match=r"asyncio\.run"):
            check(coroutine)


@pytest.mark.any_runtime
def test_caches_and_pools_are_steady(leak):
    testing.assert_steady(functools.cache(leak), warmup=1)
    ring = collections.deque(leak() for _ in range(5))
    testing.assert_steady(lambda: (ring.append(leak()), ring.popleft().close()), warmup=0)
    with ag.Stream() as first, ag.Stream() as second:
        testing.assert_steady(lambda: first.wait_stream(second), warmup=1)


@pytest.mark.any_runtime
def test_growth_is_found_even_in_a_keep_block(leak):
    with pytest.raises(ag.LeakError, match=r"^growth: 5 calls .* device memory by 320 B") as caught:
        testing.assert_steady(ag.keep("cache")(leak), warmup=2, repeats=5)
    assert sum(group.count for group in caught.value.leaks) == 5


@pytest.mark.any_runtime
def test_one_buffer_that_keeps_getting_larger_is_growth(leak):
    kept = [leak()]

    def enlarge():
        kept[0].close()
        kept[0] = leak(kept[0].nbytes + 1)

    with pytest.raises(ag.LeakError, match="device memory by 10 B"):
        testing.assert_steady(enlarge)


@pytest.mark.any_runtime
def test_more_and_more_pools_are_growth(device):
    with contextlib.ExitStack() as kept, pytest.raises(ag.LeakError, match="event pool by 10"):
        testing.assert_steady(lambda: kept.enter_context(ag.EventPool()).lease().close())


@pytest.mark.acl_allow_leaks(reason="drops guards")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dropping_guards_is_not_steady(device):
    with pytest.raises(ag.LeakError, match="garbage-collected"):
        testing.assert_steady(lambda: ag.DeviceBuffer(8))


@pytest.mark.parametrize("check", [testing.assert_steady, testing.sweep_failures])
def test_work_that_is_returned_and_never_run_is_refused(check):
    async def coroutine():
        pass

    def generator():
        yield

    async def async_generator():
        yield

    for make in (coroutine, generator, async_generator):
        with pytest.raises(TypeError, match="without running it"):
            check(lambda make=make: make())
