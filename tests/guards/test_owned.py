import contextlib
import gc

import pytest
import raw_calls as raw

import acl_guard as ag

pytestmark = [pytest.mark.any_runtime, pytest.mark.usefixtures("device")]


def test_the_handle_is_released_once_under_its_own_context(device):
    released = []
    default = raw.context()
    with ag.no_leaks(), ag.Owned("model", lambda h: released.append((h, raw.context()))) as owned:
        assert owned.handle == "model"
        with ag.Context(device):
            owned.close()
    assert released == [("model", default)]
    with pytest.raises(ag.ClosedError):
        _ = owned.handle


def test_a_tracked_handle_is_reported_once_as_what_it_is():
    def keep():
        with ag.no_leaks():
            ptr = raw.make("aclrtMalloc", 8, 0)
            kept.append(ag.Owned(ptr, lambda handle: raw.call("aclrtFree", handle)))

    kept = []
    with pytest.raises(ag.LeakError) as caught:
        keep()
    assert [leak.kind for leak in caught.value.leaks] == ["device_memory"]
    kept[0].close()
    assert len(ag.snapshot()) == 0


def test_a_handle_that_other_code_released_is_not_released_again():
    ptr, released = raw.make("aclrtMalloc", 8, 0), []
    with ag.Owned(ptr, released.append) as owned:
        raw.ok("aclrtFree", ptr)
        assert owned.closed
    assert released == []


def test_a_release_that_returns_an_error_raises_it_once():
    calls = []
    owned = ag.Owned(object(), lambda _: calls.append(1) or 107000)
    with pytest.raises(ag.AclError, match="RT_PARAM_INVALID"):
        owned.close()
    owned.close()
    assert (calls, owned.closed) == ([1], True)


@pytest.mark.parametrize(("result", "value"), [(0, None), ((7, 0), 7), ((1, 2, 0), (1, 2))])
def test_check_unpacks_results(result, value):
    assert ag.check(result) == value


def test_check_raises_the_matching_error_with_the_function():
    with pytest.raises(ag.AclError) as caught:
        ag.check((0, raw.call("aclrtFree", 0)))
    assert (caught.value.code, caught.value.function) == (100000, "aclrtFree")
    with pytest.raises(ag.StreamsExhaustedError):
        ag.check(207008)
    with pytest.raises(TypeError, match="pyACL code"):
        ag.check("Ascend910B1")


def test_a_handle_whose_release_failed_may_still_be_released_by_hand():
    with ag.no_leaks():
        ptr = raw.make("aclrtMalloc", 8, 0)
        with contextlib.suppress(ag.AclError):
            ag.Owned(ptr, lambda _: 507899).close()
        gc.collect()
        raw.ok("aclrtFree", ptr)


def test_a_negative_code_from_a_release_is_an_error():
    with pytest.raises(ag.AclError, match="-1610186749"):
        ag.Owned(5, lambda _: -1610186749).close()


def test_a_kind_must_be_one_that_is_tracked():
    with pytest.raises(ag.InputError, match=r"no kind 'modle'.*model"):
        ag.Owned(5, print, kind="modle")


def test_closing_waits_for_a_recorded_stream():
    with ag.Stream() as stream, ag.HostBuffer(8) as host:
        host.fill(0)
        seen = []
        with ag.Owned("model", lambda _: seen.append(int(host.array()[0]))) as model:
            model.record_stream(stream)
            raw.ok("aclrtMemsetAsync", host.ptr, 8, 3, 8, stream.handle)
        assert seen == [3]


@pytest.mark.acl_allow_leaks(reason="makes a call fail")
def test_check_does_not_blame_an_earlier_failure():
    assert raw.call("aclrtFree", 0)
    with pytest.raises(ag.AclError) as caught:
        ag.check(507011)
    assert (caught.value.code, caught.value.function) == (507011, "")


def test_record_stream_on_a_closed_guard_leaves_the_stream_as_it_was(device):
    with ag.Stream.from_handle(0) as stream:
        owned = ag.Owned("a handle", lambda _: None)
        owned.close()
        with pytest.raises(ag.ClosedError):
            owned.record_stream(stream)
        buffer = ag.DeviceBuffer(8)
        buffer.close()
        buffer.close(timeout=1)
