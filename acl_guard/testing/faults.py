"""Makes a call into the runtime fail on purpose. It works on a real NPU too."""

from __future__ import annotations

from acl_guard.arguments import whole_number
from acl_guard.errors import InputError, MisuseError
from acl_guard.runtime import ledger, loader
from acl_guard.runtime.ledger import Action, Returns
from acl_guard.runtime.tables import FUNCTION_NAMES, FUNCTIONS, KINDS, ROWS


class Fault:
    """One injected failure. It is armed inside its block, for every thread."""

    def __init__(self, kind: int, function: int, after: int, code: int) -> None:
        self._settings = kind, function, after, code
        self._is_armed = False
        self._failed = 0

    @property
    def function(self) -> str:
        """The ACL function that was failed, or "" if none has been."""
        return FUNCTION_NAMES[ledger.fault_fired() if self._is_armed else self._failed]

    @property
    def fired(self) -> bool:
        """Whether a call was failed."""
        return bool(self.function)

    def __enter__(self) -> Fault:
        loader.watch()
        if not ledger.set_fault(*self._settings):
            raise MisuseError("Another `testing.fail` block is open. Only one can be at a time.")
        self._is_armed = True
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._failed, self._is_armed = ledger.fault_fired(), False
        ledger.clear_fault()


def fail(what: str | None = None, after: int = 0, code: int | None = None) -> Fault:
    """Inside the block, let `after` acquisitions pass and fail the next, through any interface.

    `what` narrows them to a kind of handle, such as "stream", or names any tracked ACL function.
    `code` is by default the one that the runtime gives when that kind runs out.
    """
    kind, function = KINDS.get(str(what), 0), FUNCTIONS.get(str(what), 0)
    row = ROWS[function]
    can_fail = row.action != Action.UNWATCHED and row.returns != Returns.NOTHING
    if what is not None and not (can_fail or (kind and what != "owned")):
        raise InputError(
            f"Cannot fail {what!r}. Name an ACL function from `acl-guard info --functions`, "
            f"or one of these kinds: {', '.join(name for name in KINDS if name != 'owned')}."
        )
    if code is not None and whole_number(code, "An error code", 2**31 - 1) < 100:
        raise InputError(f"{code} is not one of ACL's error codes, such as 207001.")
    return Fault(kind, function, whole_number(after, "after="), int(code or 0))
