"""Turns a failed call into an error that says what happened, the evidence, and what to do."""

from __future__ import annotations

from acl_guard import errors
from acl_guard.errors import AclGuardError, ClosedError, RuntimeNotFoundError
from acl_guard.runtime import calls, loader
from acl_guard.runtime.core import lib

NO_CONTEXT = 107002
NOT_SUPPORTED = 207000

_ADVICE = {
    107001: "Choose an index below that. ASCEND_RT_VISIBLE_DEVICES renumbers devices from 0.",
    NO_CONTEXT: "This thread has no device. Open one with `with Device(0):`, bind an open one "
    "with `with device.current():`, or pass device=.",
    107003: "Use a stream only with events and memory of the context that it was made in.",
    107006: "Make both events with enable_timing=True, and let them finish first.",
    NOT_SUPPORTED: "This chip, driver or version of CANN does not have that operation.",
    207004: "Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES. "
    "To work without an NPU, set ACL_GUARD_RUNTIME=sim.",
    500000: "If this is aclInit, the driver may be missing: check `npu-smi info`.",
}
_ADVICE_BY_TYPE: dict[type[AclGuardError], str] = {
    errors.OutOfMemoryError: "Close buffers as soon as their work is done, or ask for less.",
    errors.StreamsExhaustedError: "Close each stream when its work is done, "
    "or create it once outside the loop.",
    errors.EventsExhaustedError: "Close each event after use, or order streams with "
    "Stream.wait_stream, which lends events from a pool.",
}
_MISUSE = {
    lib.AG_OVERLAP: "the source and the destination overlap, and the runtime gives such a copy no "
    "order. Copy through a second buffer.",
    lib.AG_ELSEWHERE: "the stream is on another device than the memory. Use a stream of the "
    "memory's device, or make the buffer with device=.",
    lib.AG_WRONG_KIND: "that is the handle of memory, an event or a context. Give a stream's.",
}
_SEE_THE_LOG = "`acl-guard doctor ~/ascend/log` looks for the first cause in CANN's log."


def failure(status: int, doing: str, function: str = "") -> AclGuardError:
    """The error for a status from the core or the runtime. `doing` completes "Cannot ..."."""
    function = function or calls.failed_function()
    if status == lib.AG_CLOSED:
        return ClosedError(
            f"Cannot {doing}: a guard that it needs is closed, or other code has released its "
            "handle or reset its device. Keep the guard open until its last use."
        )
    if status in _MISUSE:
        return errors.MisuseError(f"Cannot {doing}: {_MISUSE[status]}")
    if status == lib.AG_MISSING:
        return errors.AclError(
            f"Cannot {doing}: this version of CANN has no {function}.", NOT_SUPPORTED, function
        )
    if status == lib.AG_NO_ROOM:
        return errors.OutOfMemoryError(
            f"Cannot {doing}: there is no host memory left for acl_guard's ledger.", 200000
        )
    if status == loader.STUB_MODE:
        return RuntimeNotFoundError(
            f"Cannot {doing}: the library is CANN's link-time stub. Take its devlib or stub "
            "folder off LD_LIBRARY_PATH, or set ACL_GUARD_RUNTIME."
        )
    return runtime_failure(status, doing, function)


def runtime_failure(code: int, doing: str, function: str = "") -> errors.AclError:
    """The error for one of the runtime's codes, with the runtime's own text."""
    said = calls.take_error_text().strip().splitlines()
    kind = calls.error_type(code)
    result = f"{function or 'the call'} returned {code} ({errors.code_name(code)})"
    evidence = [f"runtime: {line.strip()}" for line in said[-8:] if line.strip()]
    if code == 107001:
        evidence.append(f"there are {calls.ask('aclrtGetDeviceCount', 'uint32_t') or 0} devices")
    advice = _ADVICE.get(code) or _ADVICE_BY_TYPE.get(kind, _SEE_THE_LOG)
    if kind in _ADVICE_BY_TYPE:
        from acl_guard.guards import holders

        holdings, about_others = holders.describe(kind, function)
        evidence += holdings
        advice = about_others or advice
    lines = [f"Cannot {doing}: {result}", *(f"  {line}" for line in evidence), advice]
    return kind("\n".join(lines), code, function)


def ensure(status: int, doing: str, function: str = "") -> None:
    """Raise the error for `status`, unless it is 0."""
    if status:
        raise failure(status, doing, function)


def log_warning(message: str) -> None:
    """Say something that cannot be raised."""
    import logging

    logging.getLogger("acl_guard").warning("%s", message)
