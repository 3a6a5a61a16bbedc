"""Between Python's buffers and addresses, and threads for callbacks."""

import ctypes
import math
import threading
from collections.abc import Callable
from typing import Any

from acl._binding import refuse_others

_NUMPY_TYPES = dict(enumerate("?bBhHiIlLqQfdgFDG")) | {23: "e"}
_INVALID_PARAM = 100000
_threads: dict[int, threading.Thread] = {}


def bytes_to_ptr(data: bytes, /) -> int:
    """The address of `data`, valid for as long as the caller keeps it."""
    if not isinstance(data, bytes):
        raise TypeError(f"args parse failed: bytes_to_ptr takes bytes, not {type(data).__name__}")
    return ctypes.cast(data, ctypes.c_void_p).value or 0


def ptr_to_bytes(pointer: int, size: int, /) -> bytes:
    """A copy of host memory."""
    if not pointer or size < 0:
        raise ValueError(f"ptr_to_bytes cannot read {size} bytes at address {pointer}")
    return ctypes.string_at(pointer, size)


def numpy_to_ptr(array: Any, /) -> int:
    """The address of an array's first element, valid for as long as the caller keeps it."""
    return array.ctypes.data


def numpy_contiguous_to_ptr(array: Any, /) -> tuple[int, Any]:
    """The address of a contiguous form of the array, and that form, which the caller must keep."""
    contiguous = array if array.flags.c_contiguous else array.copy()
    return numpy_to_ptr(contiguous), contiguous


def ptr_to_numpy(pointer: int, shape: tuple[int, ...], type_number: int, /) -> Any:
    """View host memory as an array. `type_number` is numpy's, such as 11 for float32."""
    import numpy as np

    if not pointer or type_number not in _NUMPY_TYPES:
        raise ValueError(f"ptr_to_numpy cannot view address {pointer} as type {type_number}")
    dtype = np.dtype(_NUMPY_TYPES[type_number])
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(pointer)
    return np.ndarray(shape, dtype, memory)


def start_thread(function: Callable[[Any], object], arguments: Any, /) -> tuple[int, int]:
    """Run `function(arguments)` on a new thread, whose ID suits `acl.rt.subscribe_report`."""
    thread = threading.Thread(target=function, args=(arguments,), daemon=True)
    thread.start()
    _threads[thread.ident] = thread
    return thread.ident, 0


def stop_thread(thread_id: int, /) -> int:
    """Wait for a thread from `start_thread` to return."""
    thread = _threads.pop(thread_id, None)
    if thread is None:
        return _INVALID_PARAM
    thread.join()
    return 0


__getattr__ = refuse_others(__name__)
