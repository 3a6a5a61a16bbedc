import array
import copy
import ctypes
import inspect
import pickle

import numpy as np
import pytest
import raw_calls as raw
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import acl_guard as ag

pytestmark = [pytest.mark.any_runtime, pytest.mark.usefixtures("device")]
BUFFERS = [ag.DeviceBuffer, ag.HostBuffer]


@st.composite
def any_array(draw):
    dtype = draw(arrays.scalar_dtypes() | arrays.byte_string_dtypes() | arrays.array_dtypes())
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
    size = int(np.prod(shape)) * dtype.itemsize
    whole = np.ndarray(shape, dtype, bytearray(draw(st.binary(min_size=size, max_size=size))))
    steps = tuple(slice(None, None, draw(st.sampled_from([1, 2, -1]))) for _ in shape)
    return whole[(*steps, ...)].transpose(draw(st.permutations(range(len(shape)))))


@given(any_array())
def test_any_array_round_trips(original):
    with ag.DeviceBuffer.from_numpy(original) as buffer:
        back = buffer.to_numpy()
        into = np.empty_like(original)  # Keeps the order, so it may not be contiguous in C's.
        buffer.copy_to(into)
    for found in (back, into):
        assert (found.dtype, found.shape) == (original.dtype, original.shape)
        assert found.tobytes() == original.tobytes()


@pytest.mark.parametrize(
    "original",
    [np.broadcast_to(np.float16(3), (2, 5)), np.array(["é", "xyz"]), np.zeros(3, []), np.int8(4)],
    ids=["broadcast", "text", "no fields", "scalar"],
)
def test_odd_arrays_round_trip(original):
    with ag.DeviceBuffer.from_numpy(original) as buffer:
        np.testing.assert_array_equal(buffer.to_numpy(), original, strict=True)


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize(
    "data", [b"abcd", bytearray(b"abcd"), array.array("b", b"abcd"), memoryview(b"a.b.c.d.")[::2]]
)
def test_bytes_like_objects_copy(kind, data):
    back = bytearray(6)
    with kind(4) as buffer:
        buffer.copy_from(data)
        buffer.copy_to(back)
    assert back == b"abcd\0\0"


@pytest.mark.parametrize("kind", BUFFERS)
def test_an_empty_buffer_does_everything(kind):
    with ag.Stream() as stream, kind(0) as buffer:
        buffer.fill(1)
        buffer.copy_from(b"", stream)
        assert (buffer.nbytes, buffer.to_numpy().shape) == (0, (0,))
        assert buffer.to_numpy(np.float32, (0, 3)).shape == (0, 3)
        assert buffer.ptr


@pytest.mark.parametrize("kind", BUFFERS)
def test_slices_are_views_of_bytes(kind):
    with kind(8) as buffer:
        buffer.fill(0)
        middle = buffer[2:6]
        middle.fill(7)
        middle[-1:].copy_from(b"\x09")
        assert (middle.ptr - buffer.ptr, middle.nbytes, buffer[6:2].nbytes) == (2, 4, 0)
        assert isinstance(middle, kind)
        with buffer[:2] as head:
            head.fill(1)
        assert head.closed
        assert buffer.to_numpy().tolist() == [1, 1, 7, 7, 7, 9, 0, 0]
    assert middle.closed


def test_a_pinned_array_is_the_buffers_own_memory():
    with ag.HostBuffer(24) as host, ag.DeviceBuffer(24) as buffer:
        host.array(np.float32, (2, -1))[:] = [[1, 2, 3], [4, 5, 6]]
        assert host[4:].array().ctypes.data == host.ptr + 4
        buffer.copy_from(host)
        assert buffer.to_numpy(np.float32, 4).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("policy", [2, "normal_only", "ACL_MEM_MALLOC_HUGE_FIRST", np.int32(0)])
def test_policies_go_by_number_or_name(policy):
    with ag.DeviceBuffer(np.int64(64), policy) as buffer:
        assert buffer.nbytes == 64


def test_other_codes_memory_is_used_and_not_freed():
    ptr = raw.make("aclrtMalloc", 16, 0)
    with ag.DeviceBuffer.from_ptr(ptr, 16) as whole, ag.DeviceBuffer.from_ptr(ptr + 8, 8) as half:
        whole.fill(1)
        half.fill(2)
    with pytest.raises(ValueError, match="Only 16 bytes were allocated"):
        ag.DeviceBuffer.from_ptr(ptr, 17)
    again = ag.DeviceBuffer.from_ptr(ptr, 16)
    assert again.to_numpy().tolist() == [1] * 8 + [2] * 8
    raw.ok("aclrtFree", ptr)
    with pytest.raises(ag.ClosedError):
        again.fill(0)


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize(
    ("size", "error", "words"),
    [
        (-1, ValueError, "is negative"),
        (1.5, TypeError, "whole number"),
        (np.float32(2), TypeError, "whole number"),
        ("64", TypeError, "whole number"),
        (True, TypeError, "whole number"),
        (None, TypeError, "whole number"),
        (2**63, ValueError, "too large"),
        (2**64 - 1, ValueError, "too large"),
        pytest.param(10**5000, ValueError, "too large", id="astronomic"),
        (2**60, ag.OutOfMemoryError, "ask for less"),
    ],
)
def test_a_bad_size_is_refused(kind, size, error, words):
    with ag.no_leaks(), pytest.raises(error, match=words) as caught:
        kind(size)
    assert isinstance(caught.value, ag.AclGuardError)


def read_only():
    found = np.zeros(8, np.uint8)
    found.flags.writeable = False
    return found


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda b: b.copy_from(bytes(9)), "9 bytes does not fit in 8"),
        (lambda b: b.copy_from(np.broadcast_to(0.0, 1 << 45)), "does not fit in 8"),
        (lambda b: b.copy_to(bytearray(7)), "8 bytes does not fit in 7"),
        (lambda b: b[:4].copy_from(b), "does not fit"),
        (lambda b: b.copy_to(bytes(8)), "read-only"),
        (lambda b: b.copy_to(read_only()), "read-only"),
        (lambda b: b.copy_to(np.zeros(32, np.uint8)[::2]), "not contiguous"),
        (lambda b: b.copy_from(np.array([None])), "references to host objects"),
        (lambda b: b.copy_to(memoryview(np.array([None]))), "references to host objects"),
        (lambda b: b.to_numpy(object), "references to host objects"),
        (lambda b: b.copy_from([1, 2]), "Cannot copy to or from a list"),
        (lambda b: b.copy_from(b"", stream=3), "not a Stream"),
        (lambda b: b.to_numpy(np.float32, (3,)), "needs 12 bytes"),
        (lambda b: b.to_numpy("S3"), "not a whole number of 3-byte items"),
        (lambda b: b.to_numpy(np.uint8, (-2,)), "is negative"),
        (lambda b: b.to_numpy("nonsense"), "dtype"),
        (lambda b: b.fill(256), "from 0 to 255"),
        (lambda b: b[::2], "range of bytes"),
        (lambda b: b[3], "range of bytes"),
        (lambda b: b.close(timeout=-1), "timeout"),
        (lambda b: type(b)(8, "fast"), "no policy 'fast'"),
        (lambda b: type(b).from_ptr(0, 8), "NULL"),
        (lambda b: type(b).from_ptr(ctypes.c_void_p(), 8), "NULL"),
        (copy.copy, "one owner"),
        (pickle.dumps, "one owner"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(misuse, words):
    with ag.no_leaks(), ag.DeviceBuffer.from_numpy(np.arange(8, dtype=np.uint8)) as buffer:
        with pytest.raises(ag.InputError, match=words):
            misuse(buffer)
        assert buffer.to_numpy().tolist() == list(range(8))


@pytest.mark.parametrize("kind", BUFFERS)
@pytest.mark.parametrize(
    "use",
    [
        lambda b: b.ptr,
        lambda b: b.fill(0),
        lambda b: b[:1],
        lambda b: b.to_numpy(),
        lambda b: b.copy_from(b"x"),
        lambda b: b.copy_to(bytearray(8)),
        lambda b: b.__enter__(),
    ],
)
def test_a_closed_buffer_refuses_every_use(kind, use):
    buffer = kind(8)
    view = buffer[:]
    buffer.close()
    buffer.close()
    with kind(8) as successor:  # Probably at the same address.
        for closed in (buffer, view):
            assert closed.closed
            with pytest.raises(ag.ClosedError, match="closed"):
                use(closed)
        assert not successor.closed


def test_out_of_memory_names_the_holders_and_survives_pickling():
    with ag.DeviceBuffer(1 << 20), pytest.raises(MemoryError) as caught:
        ag.DeviceBuffer(1 << 50)
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is ag.OutOfMemoryError
    assert (error.code, error.function) == (207001, "aclrtMalloc")
    assert error.name == "ACL_ERROR_RT_MEMORY_ALLOCATION"
    assert "1.0 MiB of device memory in 1 block at " in str(error)
    assert f"test_memory.py:{caught.tb.tb_lineno - 1} in " in str(error)
    assert "runtime: " in str(error)


def test_numpy_sees_pinned_memory_as_bytes_and_device_memory_not_at_all():
    with ag.HostBuffer(4) as host, ag.DeviceBuffer(4) as buffer:
        np.asarray(host)[:] = 9
        np.array(host)[:] = 1  # A copy.
        assert (np.asarray(host).dtype, host.to_numpy().tolist()) == (np.uint8, [9] * 4)
        with pytest.raises(TypeError, match="to_numpy"):
            np.asarray(buffer)


def test_a_subclass_may_have_its_own_constructor():
    class Page(ag.DeviceBuffer):
        def __init__(self, pages):
            super().__init__(pages * 4096)
            self.pages = pages

    for _ in range(3):
        with Page(2) as page:
            assert (page.nbytes, page.pages) == (8192, 2)


def test_the_constructors_show_their_parameters():
    assert list(inspect.signature(ag.DeviceBuffer).parameters) == ["nbytes", "policy", "device"]
    with pytest.raises(TypeError, match=r"DeviceBuffer.*nbytes"):
        ag.DeviceBuffer()
