"""The guards' one reference to each device and to ACL, and releasing what is left on a device."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable

from acl_guard import frameworks
from acl_guard.errors import AclTimeoutError, InputError, MisuseError, log_warning
from acl_guard.guards import _lifetime, _reaper, _state
from acl_guard.guards._events import lease
from acl_guard.guards._events.pool import pools_of
from acl_guard.guards._work import Work
from acl_guard.ledger import folder
from acl_guard.runtime import calls, contexts, ledger, loader, threads, tokens
from acl_guard.runtime.contexts import Bound, ContextRef
from acl_guard.runtime.deadline import NOW, Deadline, for_close
from acl_guard.runtime.failures import ensure, failure
from acl_guard.runtime.process import ProcessLocal
from acl_guard.runtime.tables import FUNCTIONS, NO_DEVICE, Code, Feature, Flag

BUSY_SECONDS = 60
_RETRY_SECONDS = 0.25


class Binding:
    """One `aclrtSetDevice`, shared by every `Device` of an index."""

    def __init__(self, context: ContextRef) -> None:
        self.context = context
        self.users: dict[object, float] = {}
        """The `busy_timeout` of each open `Device`, oldest first."""
        self.wants_reset = False
        """The last `Device` was closed, and not just dropped."""


class _Devices(ProcessLocal):
    def __init__(self) -> None:
        self.init_lock = threading.RLock()
        self.locks: dict[int, threading.RLock] = {}
        """One for each device, as opening or closing one can take a minute."""
        self.bindings: dict[int, Binding] = {}
        self.own_init: int | None = None
        """How many `aclInit` calls had succeeded, once ours had."""


_devices = _Devices()
_started_in: set[int] = set()
"""The pids of this process and its ancestors, if they have opened a `Device`."""


class Teardown:
    """Goes on past errors, and raises the first at the end."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._errors: list[Exception] = []
        self._leaks: list[tuple[int, int]] = []
        """The site and the size of each."""

    @property
    def has_timed_out(self) -> bool:
        """Whether some work is known to be still running."""
        return any(isinstance(error, AclTimeoutError) for error in self._errors)

    def attempt(self, step: Callable[..., object], *arguments: object) -> None:
        """Take one step."""
        try:
            step(*arguments)
        except Exception as error:  # noqa: BLE001 (Raised by `conclude`.)
            self._errors.append(error)

    def empty(self, context: ContextRef, *, whole_device: bool) -> bool:
        """Release what is open in a context, each as a leak. Returns whether its work is over."""
        # Kernels that we never saw may be using any of its memory, so all streams finish first.
        for work in streams_of(context):
            self.attempt(_lifetime.finish, [work], self._deadline)
        for pool in pools_of(context):
            pool.collect()
            for token in list(pool.leased):
                self._note_leak(token)
                self.attempt(lease.end, pool, token, self._deadline)
            self.attempt(pool.close, self._deadline)
        is_over = not self.has_timed_out
        has_failed = is_over and bool(self._errors) and not calls.has(Feature.DEFERRED_DESTROY)
        left = guards_in(context, whole_device=whole_device)
        for token in sorted(left, key=lambda token: tokens.kind_of(token).turn):
            self._note_leak(token)
            if has_failed and tokens.kind_of(token).name == "event":
                tokens.flag(token, Flag.STUCK, 0)  # A stream may still wait on it, until a reset.
            elif is_over:
                self.attempt(_lifetime.release, token, self._deadline)
        if not self.has_timed_out:  # Memory that a failed stream held is free of it now.
            for token in filter(_state.awaited, left):
                self.attempt(_lifetime.release, token, self._deadline)
        return is_over

    def conclude(self, owner: str) -> None:
        """Warn of the leaks, and raise the first error."""
        if self._leaks:
            from acl_guard.report import holders

            if shown := holders.list_leaks(self._leaks):
                message = f"Still open when their {owner} closed: {shown}."
                try:
                    warnings.warn(message, ResourceWarning, stacklevel=5)
                except ResourceWarning:  # As an error it would hide the gate's, which says more.
                    log_warning(message)
        if self._errors:
            raise self._errors[0]

    def _note_leak(self, token: int) -> None:
        slot = tokens.slot(token)
        was_closed = slot.flags & (Flag.VIEWED | Flag.STUCK)  # Only its release was put off.
        if slot.serial and not was_closed:
            if not slot.flags & (Flag.DROPPED | Flag.TORN_DOWN):
                self._leaks.append((slot.site, slot.bytes))
            tokens.flag(token, Flag.TORN_DOWN, 0)


def find(index: int) -> Binding | None:
    """The live binding of a device."""
    binding = _devices.bindings.get(index)
    return binding if binding and binding.context.is_alive else None


def default_context(index: int) -> ContextRef:
    """The default context of a device that guards or other code have open."""
    if binding := find(index):
        return binding.context
    loader.load()
    states = ledger.own_header().devices
    if index >= len(states) or not (states[index].set_count and states[index].default_context):
        raise InputError(f"Device {index} is not open. Open it first, with `Device({index})`.")
    return contexts.of_handle(states[index].default_context)


def guards_in(context: ContextRef, *, whole_device: bool) -> list[int]:
    """The guards of a context but its own, newest first. A device adopts those of ended ones."""
    found = tokens.in_context(context.handle, context.device if whole_device else NO_DEVICE)
    return [token for token in found if tokens.kind_of(token).name != "context"]


def contexts_on(index: int) -> list[int]:
    """The tokens of a device's `Context` guards, newest first."""
    return [token for token in tokens.queues("context") if tokens.slot(token).device == index]


def streams_of(context: ContextRef) -> list[Work]:
    """The streams that guards own in a context, and its default one."""
    ours = (
        token for token in tokens.queues("stream") if tokens.context_of(token) == context.handle
    )
    return [_state.work_of(token) for token in (*ours, context.default_stream)]


def attach(index: int, user: object, busy_timeout: float) -> Binding:
    """Make `user` one of the device's, and bind the calling thread to it."""
    if not loader.load().simulated and _started_in - {os.getpid()}:
        raise MisuseError(
            f"Cannot open device {index} in a process that was forked after its parent had opened "
            "one: CANN would fail or hang. Use multiprocessing's 'spawn' start method."
        )
    with _devices.init_lock:
        _initialize()
    with _lock_of(index):
        if binding := find(index):
            binding.context.make_current()
        else:
            doing = f"open device {index}"
            if status := calls.call("aclrtSetDevice", index):
                retry(
                    lambda: -calls.call("aclrtSetDevice", index), status, doing, index, busy_timeout
                )
            binding = _devices.bindings[index] = Binding(contexts.required(doing))
        calls.drop_unread_error_text()
        binding.users[user], binding.wants_reset = busy_timeout, False
        return binding


def detach(binding: Binding, user: object, deadline: Deadline) -> None:
    """Stop being a user. The last one releases what is still open, and resets the device."""
    _reaper.drain(deadline.left(1))
    with _lock_of(binding.context.device):
        binding.users.pop(user, None)
        if binding.users or find(binding.context.device) is not binding:
            return
        steps = Teardown(deadline)
        for token in contexts_on(binding.context.device):
            if not tokens.slot(token).flags & Flag.STUCK:
                tokens.flag(token, Flag.TORN_DOWN, 0)
            steps.attempt(_lifetime.release, token, deadline)
        is_over, binding.wants_reset = steps.empty(binding.context, whole_device=True), True
        if is_over:
            # After a fault no wait succeeds, and only a reset makes the device usable again.
            steps.attempt(_reset_if_unused, binding, 0 if steps.has_timed_out else Flag.STUCK)
    steps.conclude("Device")


def retry(
    attempt: Callable[[], int], status: int, doing: str, index: int, seconds: float | None = None
) -> int:
    """Repeat an attempt that was refused with `status`, while a dead process may be the cause.

    `attempt` gives a negated status, or the result that this returns. `seconds` defaults to the
    `busy_timeout` of the device's newest guard.
    """
    from acl_guard.report import holders

    if seconds is None:
        binding = find(index)
        seconds = [BUSY_SECONDS, *(binding.users.values() if binding else ())][-1]
    error, deadline = failure(status, doing), Deadline(seconds)
    if why := holders.reason_to_wait(status, index) if seconds else "":
        limit = "until it works" if seconds == float("inf") else f"for up to {seconds:g} s"
        log_warning(f"Cannot {doing} yet: {why}. Retrying {limit}.")
    while why and deadline.left():
        time.sleep(deadline.left(_RETRY_SECONDS))
        if (result := attempt()) >= 0:
            return result
        if not holders.may_pass(-result):
            raise failure(-result, doing)
        if -result != status or not deadline.left():  # With the holders as they are now.
            status, error = -result, failure(-result, doing)
        calls.forget_failure()
    if why or status == Code.DEVICE_BUSY:
        error.args = (holders.after_waiting(str(error), status, index, seconds if why else 0),)
    raise error


def close_at_exit() -> None:
    """Release what the program left open, and finalize ACL if it is ours alone."""
    if os.getpid() not in _started_in:
        return
    header = ledger.own_header()
    others = {thread.native_id for thread in threading.enumerate()} | threads.busy()
    others -= {threading.get_native_id(), _reaper.stop()}
    is_shared = any(record.taken and record.id in others for record in header.threads)
    if is_shared or not header.init_count:
        return  # A daemon thread may be in the runtime, or it is finalized: leave it to the driver.
    for binding in list(_devices.bindings.values()):
        binding.users.clear()
        try:
            detach(binding, None, for_close())
        except Exception as error:  # noqa: BLE001 (There is nobody left to raise it to.)
            log_warning(f"Device {binding.context.device} was left to the driver: {error}")
    in_use = any(device.set_count or device.contexts for device in header.devices)
    is_ours = header.init_count == 1 and header.successes[FUNCTIONS["aclInit"]] == _devices.own_init
    if is_ours and not in_use and not frameworks.is_any_running():
        calls.call("aclFinalize")


def _lock_of(index: int) -> threading.RLock:
    return _devices.locks.setdefault(index, threading.RLock())


def _initialize() -> None:
    if os.getpid() not in _started_in:
        try:
            folder.trusted()
        except InputError as refusal:
            log_warning(f"{refusal} Until then, this process cannot be read from outside.")
        folder.prune()
    header = ledger.own_header()
    if not header.init_count:
        status = calls.call("aclInit")
        ensure(0 if status == Code.REPEAT_INITIALIZE else status, "initialise ACL", "aclInit")
        _devices.own_init = None if status else header.successes[FUNCTIONS["aclInit"]]
    _started_in.add(os.getpid())


def _reset_if_unused(binding: Binding, expendable: int = 0) -> None:
    """Give the reference back, or keep it for the next `Device` if a reset could do harm.

    The reset may take the guards that have the flag `expendable`.
    """
    index, header = binding.context.device, ledger.own_header()
    if contexts_on(index) or any(
        _state.is_viewed(token) or not tokens.slot(token).flags & expendable
        for token in guards_in(binding.context, whole_device=True)
    ):
        return
    has_other_references = header.devices[index].set_count > 1
    may_be_shared = has_other_references or header.gaps >> ledger.Gap.LATE_ATTACH & 1
    if may_be_shared and not calls.has(Feature.COUNTED_RESETS):
        return
    if frameworks.is_any_running() or (
        not has_other_references and tokens.device_has_others(index)
    ):
        return
    with Bound(binding.context):
        ensure(calls.call("aclrtResetDevice", index), f"reset device {index}")
        del _devices.bindings[index]


def _reset_unused() -> None:
    """A device that waited for a view, or for a dropped guard, may be free now."""
    for index, binding in _devices.bindings.copy().items():
        if binding.wants_reset:
            with _lock_of(index):
                if binding.wants_reset and find(index) is binding:
                    Teardown(NOW).attempt(_reset_if_unused, binding)


_reaper.after_release.append(_reset_unused)
