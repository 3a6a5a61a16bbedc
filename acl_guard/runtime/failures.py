"""The one place that turns a status into an error: what happened, the evidence, and what to do."""

from __future__ import annotations

from collections.abc import Callable

from acl_guard import errors
from acl_guard.runtime import calls
from acl_guard.runtime.tables import Code, Resource, Status, resource_behind

holders: Callable[[Resource, str], tuple[list[str], str]] | None = None
"""For what a function ran out of: lines that say who holds it, and any better advice. Only a
higher layer can read the ledger, so `guards` sets this."""

_TIMEOUTS = (Code.WAIT_TIMEOUT, Code.STREAM_TIMEOUT, Code.EVENT_TIMEOUT)
_ADVICE: dict[int, str] = {
    Code.INVALID_DEVICE: "Choose an index below that. "
    "ASCEND_RT_VISIBLE_DEVICES renumbers devices from 0.",
    Code.NO_CONTEXT: "This thread has no device. Open one with `with Device(0):`, bind an open one "
    "with `with device.current():`, or pass device=.",
    Code.WRONG_CONTEXT: "Use a stream only with events and memory of the context that it was "
    "made in.",
    Code.NO_TIMESTAMP: "Make both events with enable_timing=True, and let them finish first.",
    Code.NOT_SUPPORTED: "This chip, driver or version of CANN does not have that operation.",
    Code.NO_DEVICE: "Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES. "
    "To work without an NPU, set ACL_GUARD_RUNTIME=sim.",
    Code.INTERNAL_ERROR: "If this is aclInit, the driver may be missing: check `npu-smi info`.",
}
_SEE_THE_LOG = "`acl-guard doctor ~/ascend/log` looks for the first cause in CANN's log."
_ASK_FOR_LESS = "Close buffers as soon as their work is done, or ask for less."
_SHORTAGES: dict[Resource | None, tuple[type[errors.AclError], str]] = {
    Resource.DEVICE_MEMORY: (errors.OutOfMemoryError, _ASK_FOR_LESS),
    Resource.HOST_MEMORY: (errors.OutOfMemoryError, _ASK_FOR_LESS),
    Resource.STREAMS: (
        errors.StreamsExhaustedError,
        "Close each stream when its work is done, or create it once outside the loop.",
    ),
    Resource.EVENTS: (
        errors.EventsExhaustedError,
        "Close each event after use, or order streams with Stream.wait_stream, "
        "which lends events from a pool.",
    ),
}
_REFUSALS: dict[int, tuple[type[errors.AclGuardError], str]] = {
    Status.CLOSED: (
        errors.ClosedError,
        "a guard that it needs is closed, or other code has released its handle or reset its "
        "device. Keep the guard open until its last use.",
    ),
    Status.OVERLAP: (
        errors.MisuseError,
        "the source and the destination overlap, and the runtime gives such a copy no order. "
        "Copy through a second buffer.",
    ),
    Status.ELSEWHERE: (
        errors.MisuseError,
        "the stream is on another device than the memory. Use a stream of the memory's device, "
        "or make the buffer with device=.",
    ),
    Status.WRONG_KIND: (
        errors.MisuseError,
        "that is the handle of memory, an event or a context. Give a stream's.",
    ),
    Status.OTHER_CONTEXT: (
        errors.MisuseError,
        "an event can link only streams and events of one context. Make them all with the same "
        "device=, or synchronize the other stream instead.",
    ),
    Status.UNRECORDED: (
        errors.MisuseError,
        "it has not been recorded since it was made, leased or reset, so the runtime would hang, "
        "or answer for an older record. Call record() first.",
    ),
    Code.STUB_MODE: (
        errors.RuntimeNotFoundError,
        "the library is CANN's link-time stub. Take its devlib or stub folder off "
        "LD_LIBRARY_PATH, or set ACL_GUARD_RUNTIME.",
    ),
}


def ensure(status: int, doing: str, function: str = "") -> None:
    """Raise the error for `status`, unless it is 0."""
    if status:
        raise failure(status, doing, function)


def token_or_raise(result: int, doing: str) -> int:
    """What one of the core's functions returned, if that is a token and not a negated status."""
    if result < 0:
        raise failure(-result, doing)
    return result


def failure(status: int, doing: str, function: str = "") -> errors.AclGuardError:
    """The error for a status from the core or the runtime. `doing` completes "Cannot ..."."""
    function = function or calls.failed_function(status)
    if status in _REFUSALS:
        kind, why = _REFUSALS[status]
        return kind(f"Cannot {doing}: {why}")
    if status == Status.MISSING:
        message = f"Cannot {doing}: this version of CANN has no {function}."
        return errors.AclError(message, int(Code.NOT_SUPPORTED), function)
    if status == Status.NO_ROOM:
        message = f"Cannot {doing}: there is no host memory left for acl_guard's ledger."
        return errors.OutOfMemoryError(message, int(Code.BAD_ALLOC))
    return from_code(status, doing, function)


def from_code(code: int, doing: str, function: str = "") -> errors.AclError:
    """The error for one of the runtime's codes, with the runtime's own text."""
    function = function or calls.failed_function(code)
    said = calls.take_error_text().strip().splitlines()
    evidence = [f"runtime: {line.strip()}" for line in said[-8:] if line.strip()]
    if code == Code.INVALID_DEVICE:
        evidence.append(f"there are {calls.device_count()} devices")
    resource = resource_behind(code, function)
    other = errors.AclTimeoutError if code in _TIMEOUTS else errors.AclError
    kind, advice = _SHORTAGES.get(resource, (other, _ADVICE.get(code, _SEE_THE_LOG)))
    if resource and holders:
        holdings, about_others = holders(resource, function)
        evidence += holdings
        advice = about_others or advice
    result = f"{function or 'the call'} returned {code} ({errors.code_name(code)})"
    lines = [f"Cannot {doing}: {result}", *(f"  {line}" for line in evidence), advice]
    return kind("\n".join(lines), int(code), function)
