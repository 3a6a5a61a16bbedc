"""Checks of the numbers that users pass, with errors that say what each must be."""

from __future__ import annotations

import math
import numbers
import operator
import threading
from typing import Any

from acl_guard.errors import InputError, InputTypeError


def whole_number(value: Any, what: str, most: int = 2**63 - 1) -> int:
    """`value` as an integer from 0 to `most`, or an error that says what `what` must be."""
    if type(value) is int and 0 <= value <= most:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        remedy = " Convert it with int()." if hasattr(value, "__float__") else ""
        raise InputTypeError(f"{what} must be a whole number, not {value!r}.{remedy}")
    try:
        number = operator.index(value)
    except TypeError as error:
        raise InputTypeError(f"{what} must be a whole number: {error}.") from None
    if not 0 <= number <= most:
        shown = f"{number:,}" if number.bit_length() < 100 else "that large"
        problem = "is negative" if number < 0 else "is too large"
        raise InputError(f"{what} {problem}: it must be from 0 to {most:,}, not {shown}.")
    return number


def as_handle(value: Any, what: str) -> int:
    """An address or handle, given as an integer or a ctypes pointer. NULL is 0."""
    value = getattr(value, "value", value)
    return 0 if value is None else whole_number(value, what, 2**64 - 1)


def as_seconds(timeout: float | None) -> float:
    """A timeout as a number. None is for ever."""
    if timeout is None:
        return math.inf
    if not isinstance(timeout, (int, float, numbers.Real)):
        raise InputTypeError(f"A timeout is a number of seconds or None, not {timeout!r}.")
    if not timeout >= 0:
        raise InputError(f"A timeout cannot be {timeout}. Give seconds, or None to wait for ever.")
    return float(timeout) if timeout < threading.TIMEOUT_MAX else math.inf
