"""Ordinary host memory as copies need it: an address, a size, and something to keep alive."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from acl_guard.errors import InputError, InputTypeError
from acl_guard.guards.base import whole_number
from acl_guard.runtime.core import ffi

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Shape = int | tuple[int, ...] | list[int] | None


def as_array(data: Any) -> Any:
    """`data` as a numpy array or a memoryview of plain values, without a copy."""
    if not hasattr(data, "__array__"):
        try:
            view = memoryview(data)
        except TypeError:
            raise InputTypeError(
                f"Cannot copy to or from a {type(data).__name__}. "
                "Give a buffer guard, a numpy array or a bytes-like object."
            ) from None
        if "O" not in view.format:  # Else numpy says whether that is an object or a field's name.
            return view
    import numpy as np

    array = np.asarray(data)
    _plain(array.dtype)
    return array


def is_contiguous(array: Any) -> bool:
    """Whether the result of `as_array` lies in memory in C order."""
    return bool((array if isinstance(array, memoryview) else array.flags).c_contiguous)


def as_destination(data: Any) -> Any:
    """The same for memory that will be written to."""
    array = as_array(data)
    if isinstance(array, memoryview):
        is_writable = not array.readonly
    else:  # An object that gives numpy a copy of itself would never see the result.
        is_writable = array.flags.writeable and (array is data or array.base is not None)
    if not is_writable:
        raise InputError("The destination is read-only. Give a writable array or a bytearray.")
    return array


def in_c_order(array: Any) -> Any:
    """The result of `as_array`, copied only if it is not in C order."""
    if is_contiguous(array):
        return array
    return memoryview(array.tobytes()) if isinstance(array, memoryview) else array.copy(order="C")


def address_of(array: Any) -> int:
    """Where a contiguous array starts."""
    return int(ffi.cast("uintptr_t", ffi.from_buffer(array)))


def layout(nbytes: int, dtype: DTypeLike, shape: Shape) -> tuple[Any, tuple[int, ...]]:
    """The dtype and full shape of an array at the start of `nbytes`. One length may be -1."""
    import numpy as np

    try:
        dtype = _plain(np.dtype(dtype))
    except TypeError as error:
        raise InputTypeError(f"{dtype!r} cannot be used as a dtype: {error}") from None
    given = [-1] if shape is None else list(shape) if isinstance(shape, (tuple, list)) else [shape]
    rest = [at for at, length in enumerate(given) if length == -1][:1]
    lengths = [1 if [at] == rest else whole_number(n, "A length") for at, n in enumerate(given)]
    size = math.prod(lengths) * dtype.itemsize
    if rest and (not size or nbytes % size):
        raise InputError(
            f"{nbytes:,} bytes are not a whole number of {size}-byte items. "
            "Give a shape, or a dtype that fits."
        )
    if rest:
        lengths[rest[0]] = nbytes // size
    elif size > nbytes:
        raise InputError(
            f"A {dtype} array of shape {tuple(lengths)} needs {size:,} bytes, "
            f"and the buffer has {nbytes:,}. Give a smaller shape."
        )
    return dtype, tuple(lengths)


def empty(dtype: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """A new array, with just that dtype even if its items have no size."""
    import numpy as np

    return np.ndarray(shape, dtype)


def _plain(dtype: Any) -> Any:
    if dtype.hasobject:
        raise InputTypeError(
            f"An array of dtype {dtype} holds references to host objects, which mean nothing on a "
            "device. Convert it to a numeric or fixed-width dtype."
        )
    return dtype
