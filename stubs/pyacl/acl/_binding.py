"""Makes a C function behave as those of pyACL do: integers in, and `ret` last on the way out."""

import ctypes
import functools
import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

HANDLE = ctypes.c_size_t  # Unlike c_void_p, it gives 0 for NULL and refuses None.
SIZE = ctypes.c_size_t
INT = ctypes.c_int32
UINT = ctypes.c_uint32
TEXT = ctypes.c_char_p


class Out(NamedTuple):
    """A parameter that the function writes and the caller does not pass."""

    type: Any


class NotSimulatedError(AttributeError, NotImplementedError):
    """The vendor's pyACL may have this name, but the simulator does not."""


def refuse_others(module: str) -> Callable[[str], NoReturn]:
    """Make a module's `__getattr__`."""

    def refuse(name: str) -> NoReturn:
        if _is_wanted(name, sys._getframe(1).f_globals.get("__name__", "")):
            _find("aclsimNoteRefusal")(f"{module}.{name}".encode(errors="replace"))
        raise NotSimulatedError(
            f"{module}.{name} is not simulated. acl_guard's stand-in for pyACL has devices, "
            "contexts, memory, streams, events, callbacks, DVPP memory, data buffers and datasets, "
            "and runs no model or operator. Run this part on an NPU, or replace it in tests."
        )

    return refuse


def _is_wanted(name: str, asker: str) -> bool:
    """Python's own tools, such as pickle and mock, ask any module for names that it never had."""
    package = asker.partition(".")[0]
    return not name.startswith("_") and package not in {*sys.stdlib_module_names, "_pytest"}


@functools.cache
def _library_path() -> Path:
    chosen = os.environ.get("ACL_GUARD_RUNTIME") or "sim"
    return Path(__file__).parents[2] / "libascendcl.so" if chosen == "sim" else Path(chosen)


@functools.cache
def _library(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def _find(name: str) -> Any:
    main = _library_path()
    for path in (main, main.with_name("libacl_mdl.so"), main.with_name("libacl_dvpp.so")):
        if (path == main or path.exists()) and hasattr(_library(path), name):
            return _library(path)[name]
    raise NotSimulatedError(f"{main} has no {name}: that version of CANN lacks it.")


def _convert(name: str, kind: Any, value: Any) -> Any:
    try:
        return os.fsencode(value) if kind is TEXT else kind(operator.index(value))
    except TypeError:
        wanted = "a path" if kind is TEXT else "an integer"
        raise TypeError(f"args parse failed: {name} takes {wanted}, not {value!r}") from None


def bind(name: str, *parameters: Any, result: Any = INT) -> Callable[..., Any]:
    """The Python form of the C function `name`, which is looked up at its first call."""
    wanted = sum(not isinstance(parameter, Out) for parameter in parameters)

    @functools.cache
    def function() -> Any:
        found = _find(name)
        found.restype = result
        return found

    def call(*given: Any) -> Any:
        if len(given) != wanted:
            raise TypeError(f"args parse failed: {name} takes {wanted} arguments, not {len(given)}")
        inputs, outputs, arguments = iter(given), [], []
        for parameter in parameters:
            if isinstance(parameter, Out):
                outputs.append(parameter.type())
                arguments.append(ctypes.byref(outputs[-1]))
            else:
                arguments.append(_convert(name, parameter, next(inputs)))
        ret = function()(*arguments)
        if isinstance(ret, bytes):
            return os.fsdecode(ret)
        return (*(output.value for output in outputs), ret) if outputs else ret

    call.__name__ = call.__qualname__ = name
    return call


_library(_library_path())  # The vendor's module, too, loads the runtime on import.
