"""Controls for the simulated runtime: its settings, its own counts, and faults to inject."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import math
import operator
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, SupportsIndex

from acl_guard.errors import InputError, InputTypeError, RuntimeNotFoundError
from acl_guard.runtime import loader


class _HasHandle(Protocol):
    @property
    def handle(self) -> int: ...


class Violation(NamedTuple):
    """Something that hardware would have let pass in silence."""

    code: str
    message: str


@dataclass(frozen=True)
class Usage:
    """What this process holds, by the simulator's own count.

    `live` counts handles by kind, without default streams and contexts, and `handles` is its
    total. Each kind is an attribute too, as in `usage().stream`. `reclaimed` counts the handles
    that a reset or teardown swept away, and `calls` the successful calls of each function.
    """

    handles: int
    devices: int
    open_devices: tuple[int, ...]
    live: Counter[str]
    reclaimed: Counter[str]
    device_bytes: int
    host_bytes: int
    stream_ids: int
    event_ids: int
    peak_event_ids: int
    calls: Counter[str]
    kinds: tuple[str, ...] = field(default=(), repr=False)

    def __getattr__(self, kind: str) -> int:
        if kind in self.kinds:
            return self.live[kind]
        raise AttributeError(f"{kind!r} is neither a field of Usage nor a kind of handle")


def library_path() -> str:
    """The simulated library to load or link: the one in `ACL_GUARD_RUNTIME`, else the default."""
    chosen = os.environ.get("ACL_GUARD_RUNTIME", "")
    return chosen if loader.is_simulator(chosen) else loader.simulator_path()


def configure(**changes: str | float | os.PathLike[str] | None) -> None:
    """Change the settings that `ACL_GUARD_SIM` can name: all that are given, or none.

    A `chip` brings its own limits, except those given with it. `chip`, `cann`, `devices` and
    `card` cannot change while a device is open.
    """
    texts = ctypes.c_char_p * len(changes)
    names = texts(*map(os.fsencode, changes))
    values = texts(*(_as_text(name, value) for name, value in changes.items()))
    if refusal := _library().aclsimConfigure(len(changes), names, values):
        raise InputError(f"The simulator was not changed: {os.fsdecode(refusal)}.")


def settings() -> dict[str, Any]:
    """The current settings, which `configure(**settings)` restores."""
    found = _read_json(_library().aclsimSettings())
    found |= {name: math.inf for name in ("busy", "reclaim") if found[name] == "forever"}
    return found | {name: found[name] or None for name in ("card", "report")}


def usage() -> Usage:
    """Count what this process holds now."""
    found = _read_json(_library().aclsimUsage())
    del found["violations"]
    found["open_devices"] = tuple(found["open_devices"])
    found["kinds"] = tuple(found["live"])
    for name in ("live", "reclaimed", "calls"):
        found[name] = +Counter(found[name])
    return Usage(**found)


def reset_counts() -> None:
    """Start `calls`, `reclaimed` and `peak_event_ids` again from now."""
    _library().aclsimResetCounts()


def violations() -> list[Violation]:
    """The first 1000 violations since they were last cleared, oldest first."""
    return [Violation(**found) for found in _read_json(_library().aclsimUsage())["violations"]]


def clear_violations() -> None:
    """Forget the violations so far."""
    _library().aclsimClearViolations()


def logged_errors() -> list[str]:
    """The ERROR lines that plog would have, for the first 1000 failures since they were cleared."""
    return _read_text(_library().aclsimLoggedErrors()).splitlines()


def clear_logged_errors() -> None:
    """Forget the ERROR lines so far."""
    _library().aclsimClearLoggedErrors()


@contextlib.contextmanager
def paused(stream: _HasHandle | SupportsIndex) -> Iterator[None]:
    """Run none of the stream's tasks inside this block, as if a long kernel were ahead of them."""
    handle = _control(_library().aclsimPauseStream, stream, 1)
    try:
        yield
    finally:
        _library().aclsimPauseStream(handle, -1)


def fail_stream(stream: _HasHandle | SupportsIndex, code: int = 507015) -> None:
    """Stop the stream with a sticky error, by default a kernel fault. Code 0 mends it."""
    if not isinstance(code, int) or not 0 <= code < 2**31:
        raise InputError(f"{code!r} is not an ACL error code, such as 507015.")
    _control(_library().aclsimFailStream, stream, code)


def _control(function: Any, stream: Any, argument: int) -> int:
    try:
        handle = operator.index(getattr(stream, "handle", stream))
    except TypeError:
        raise InputTypeError(f"{stream!r} is neither a Stream nor a stream's handle.") from None
    found: int | None = function(handle, argument)
    if found is None:
        why = "this thread has no context" if handle == 0 else "it is not a live stream"
        raise InputError(f"The simulator cannot control stream {handle:#x}: {why}.")
    return found


def _as_text(name: str, value: object) -> bytes:
    if name == "busy" and isinstance(value, bool):
        value = math.inf if value else 0
    if isinstance(value, float):
        value = "forever" if value == math.inf else f"{value:f}".rstrip("0").rstrip(".")
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    text = os.fsencode("" if value is None else str(value))
    if b"\0" in text:
        raise InputError(f"The simulator was not changed: {name} contains a NUL character.")
    return text


def _read_json(address: int) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(_read_text(address))
    return found


def _read_text(address: int) -> str:
    try:
        return os.fsdecode(ctypes.string_at(address))
    finally:
        _library().aclsimFreeText(address)


@functools.cache
def _library() -> ctypes.CDLL:
    runtime = loader.load(library_path())
    if not runtime.simulated:
        raise RuntimeNotFoundError(
            f"acl_guard.sim controls only the simulator, and this process uses {runtime.path}. "
            "Start it with ACL_GUARD_RUNTIME=sim."
        )
    library = ctypes.CDLL(runtime.path)
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "aclsimConfigure": (text, [ctypes.c_size_t, pointer, pointer]),
        "aclsimSettings": (pointer, []),
        "aclsimUsage": (pointer, []),
        "aclsimLoggedErrors": (pointer, []),
        "aclsimFreeText": (None, [pointer]),
        "aclsimPauseStream": (pointer, [pointer, ctypes.c_int]),
        "aclsimFailStream": (pointer, [pointer, ctypes.c_int]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
