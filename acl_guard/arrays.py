"""Ordinary host memory as copies need it: an address, a size, and something to keep alive."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

from acl_guard.arguments import whole_number
from acl_guard.errors import InputError, InputTypeError
from acl_guard.runtime import tokens

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Shape = int | tuple[int, ...] | list[int] | None


def as_array(data: Any) -> Any:
    """`data` as a numpy array or a memoryview of plain values, without a copy."""
    if (np := sys.modules.get("numpy")) and type(data) is np.ndarray and not data.dtype.hasobject:
        return data
    if not hasattr(data, "__array__"):
        try:
            view = memoryview(data)
        except TypeError:
            raise InputTypeError(
                f"Cannot copy to or from a {type(data).__name__}. "
                "Give a numpy array or a bytes-like object."
            ) from None
        if "O" not in view.format:  # Else numpy says whether that is an object or a field's name.
            return view
    import numpy

    array = numpy.asarray(data)
    _plain(array.dtype)
    return array


def as_destination(data: Any) -> Any:
    """The same for memory that will be written to."""
    array = as_array(data)
    if array.readonly if type(array) is memoryview else not array.flags.writeable:
        raise InputError("The destination is read-only. Give a writable array or a bytearray.")
    if array is not data and type(array) is not memoryview and array.nbytes:
        import numpy as np

        if not np.may_share_memory(array, np.asarray(data)):
            raise InputError(
                f"A {type(data).__name__} gives numpy only a copy of itself, so it would never see "
                "the result. Give a writable array or a bytearray."
            )
    return array


def address_of(array: Any) -> int | None:
    """Where the result of `as_array` starts, or None if it does not lie in memory in C order."""
    is_in_order = (array if type(array) is memoryview else array.flags).c_contiguous
    return tokens.address_of(array) if is_in_order else None


def in_c_order(array: Any) -> Any:
    """A contiguous copy of the result of `as_array`."""
    return memoryview(array.tobytes()) if type(array) is memoryview else array.copy(order="C")


def pinned_token(array: Any) -> int:
    """The token of the `HostBuffer` that the result of `as_array` is a view of, or 0."""
    while (
        inner := array.obj if type(array) is memoryview else getattr(array, "base", None)
    ) is not None:
        array = inner
    return array.token if type(array) is Window else 0


class Window:
    """The base of the arrays over pinned memory."""

    def __init__(self, token: int, address: int, nbytes: int, keeps: object) -> None:
        self.token, self._keeps = token, keeps
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (address, False),
        }


def layout(nbytes: int, dtype: DTypeLike, shape: Shape) -> tuple[Any, tuple[int, ...]]:
    """The dtype and full shape of an array at the start of `nbytes`. One length may be -1."""
    import numpy as np

    try:
        dtype = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise InputTypeError(f"{dtype!r} cannot be used as a dtype: {error}") from None
    itemsize = _plain(dtype).itemsize
    if shape is None and itemsize and not nbytes % itemsize:
        return dtype, (nbytes // itemsize,)
    shape = shape.tolist() if isinstance(shape, np.ndarray) else -1 if shape is None else shape
    given = list(shape) if isinstance(shape, (tuple, list)) else [shape]
    rest = [at for at, length in enumerate(given) if length == -1][:1]
    lengths = [1 if [at] == rest else whole_number(n, "A length") for at, n in enumerate(given)]
    size = math.prod(lengths) * itemsize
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


def _plain(dtype: Any) -> Any:
    if dtype.hasobject:
        raise InputTypeError(
            f"An array of dtype {dtype} holds references to host objects, which mean nothing on a "
            "device. Convert it to a numeric or fixed-width dtype."
        )
    return dtype
