"""The one reference that all guards of a process have to each device, and to ACL itself."""

from __future__ import annotations

import os
import threading

from acl_guard.errors import InputError, MisuseError
from acl_guard.frameworks import is_any_running
from acl_guard.guards import contexts, release, teardown, threads
from acl_guard.guards.contexts import ContextRef
from acl_guard.guards.failures import ensure, log_warning
from acl_guard.guards.waits import Deadline
from acl_guard.ledger import folder
from acl_guard.runtime import calls, loader
from acl_guard.runtime.core import FUNCTIONS, lib

_ALREADY_INITIALIZED = 100002
_INIT = FUNCTIONS["aclInit"]


class Binding:
    """One `aclrtSetDevice`, shared by every `Device` of an index."""

    def __init__(self, context: ContextRef) -> None:
        self.context = context
        self.users: dict[object, float] = {}
        """The `busy_timeout` of each open `Device`, oldest first."""


class _Process:
    def __init__(self, *, is_forked_from_user: bool = False) -> None:
        self.is_forked_from_user = is_forked_from_user
        self.init_lock = threading.RLock()
        self.locks: dict[int, threading.RLock] = {}
        """One for each device, as opening or closing one can take a minute."""
        self.bindings: dict[int, Binding] = {}
        self.contexts: dict[int, list[int]] = {}
        self.own_init: int | None = None
        """How many `aclInit` calls had succeeded, once ours had."""
        self.has_started = False


_process = _Process()


def find(index: int) -> Binding | None:
    """The live binding of a device."""
    binding = _process.bindings.get(index)
    return binding if binding and binding.context.is_alive else None


def contexts_on(index: int) -> list[int]:
    """The tokens of a device's `Context` guards, oldest first, whoever has set the device."""
    return _process.contexts.setdefault(index, [])


def attach(index: int, user: object, busy_timeout: float) -> Binding:
    """Make `user` one of the device's, and bind the calling thread to it."""
    if not loader.load().simulated and _process.is_forked_from_user:
        raise MisuseError(
            f"Cannot open device {index} in a process that was forked after its parent had opened "
            "one: CANN would fail or hang. Use multiprocessing's 'spawn' start method."
        )
    with _process.init_lock:
        _initialize()
    with _lock_of(index):
        if binding := find(index):
            binding.context.make_current()
        else:
            _set_device(index, busy_timeout)
            binding = Binding(contexts.required(f"open device {index}"))
            _process.bindings[index] = binding
        calls.drop_unread_error_text()
        binding.users[user] = busy_timeout
        return binding


def detach(binding: Binding, user: object, deadline: Deadline) -> None:
    """Stop being a user. The last one releases what is still open, and resets the device."""
    release.drain(deadline.left(1))
    with _lock_of(binding.context.device):
        binding.users.pop(user, None)
        if binding.users or find(binding.context.device) is not binding:
            return
        steps = teardown.Teardown(deadline)
        for token in reversed(contexts_on(binding.context.device).copy()):
            lib.ag_guard_flag(token, lib.AG_TORN_DOWN, 0)
            steps.attempt(release.release, token, deadline)
        if steps.empty(binding.context, whole_device=True):
            # After a fault no wait succeeds, and only a reset makes the device usable again.
            steps.attempt(_reset_if_unused, binding, 0 if steps.has_timed_out else lib.AG_STUCK)
    steps.conclude("Device")


def close_at_exit() -> None:
    """Release what the program left open, and finalize ACL if it is ours alone."""
    if not _process.has_started:
        return
    header = lib.ag_own_header()
    reaper = release.stop_reaper()
    others = {thread.native_id for thread in threading.enumerate()} | threads.running
    others -= {threading.get_native_id(), reaper}
    is_shared = any(record.taken and record.id in others for record in header.threads)
    if is_shared or not header.init_count:
        return  # A daemon thread may be in the runtime, or it is finalized: leave it to the driver.
    for binding in list(_process.bindings.values()):
        binding.users.clear()
        try:
            detach(binding, None, release.patience())
        except Exception as error:  # noqa: BLE001 (There is nobody left to raise it to.)
            log_warning(f"Device {binding.context.device} was left to the driver: {error}")
    in_use = any(device.set_count or device.contexts for device in header.devices)
    is_ours = header.init_count == 1 and header.successes[_INIT] == _process.own_init
    if is_ours and not in_use and not _under_torch():
        calls.call("aclFinalize")


def _lock_of(index: int) -> threading.RLock:
    return _process.locks.setdefault(index, threading.RLock())


def _initialize() -> None:
    if not _process.has_started:
        try:
            folder.trusted()
        except InputError as refusal:
            log_warning(f"{refusal} Until then, this process cannot be read from outside.")
        folder.prune()
    header = lib.ag_own_header()
    if not (header and header.init_count):
        status = calls.call("aclInit")
        ensure(0 if status == _ALREADY_INITIALIZED else status, "initialise ACL", "aclInit")
        _process.own_init = None if status else header.successes[_INIT]
    _process.has_started = True


def _set_device(index: int, busy_timeout: float) -> None:
    if status := calls.call("aclrtSetDevice", index):
        from acl_guard.guards import holders

        doing = f"open device {index}"
        holders.retry(
            lambda: -calls.call("aclrtSetDevice", index), status, doing, index, busy_timeout
        )


def _under_torch() -> bool:
    """torch_npu relies on devices that it may not have set itself, and resets them at its exit."""
    return is_any_running()


def _reset_if_unused(binding: Binding, expendable: int = 0) -> None:
    """Give the reference back, or keep it for the next `Device` if a reset could do harm.

    The reset may take the guards that have the flag `expendable`.
    """
    index = binding.context.device
    if contexts_on(index) or any(
        token in release.viewers or not lib.ag_guard_slot(token).flags & expendable
        for token in teardown.open_tokens(binding.context, whole_device=True)
    ):
        return
    header = lib.ag_own_header()
    has_other_references = header.devices[index].set_count > 1
    may_be_shared = has_other_references or header.gaps >> lib.AG_GAP_LATE_ATTACH & 1
    if may_be_shared and not lib.ag_runtime_has(lib.AG_COUNTED_RESETS):
        return
    if _under_torch() or (not has_other_references and lib.ag_device_has_others(index)):
        return
    with binding.context.bound():
        ensure(calls.call("aclrtResetDevice", index), f"reset device {index}")
        del _process.bindings[index]


def _reset_unused() -> None:
    """A device that waited for a view, or for a dropped guard, may be free now."""
    for index in [
        index for index, binding in _process.bindings.copy().items() if not binding.users
    ]:
        with _lock_of(index):
            if (binding := find(index)) and not binding.users:
                teardown.Teardown(Deadline(0)).attempt(_reset_if_unused, binding)


def _forget_parent() -> None:
    global _process
    _process = _Process(is_forked_from_user=_process.has_started or _process.is_forked_from_user)


release.after_late_release.append(_reset_unused)
os.register_at_fork(after_in_child=_forget_parent)
