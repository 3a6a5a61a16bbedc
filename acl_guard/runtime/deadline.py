"""How long a wait may take."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable

from acl_guard.arguments import as_seconds
from acl_guard.errors import AclTimeoutError
from acl_guard.runtime.tables import Code, Status

CLOSE_SECONDS = 60
GRACE_SECONDS = 0.1
"""What a close gives work that has stalled already, or any work after Ctrl-C."""
SLICE_SECONDS = 0.05
"""The longest that a wait stays in C, where Ctrl-C cannot end it."""
NAP_SECONDS = 0.0002


class Deadline:
    """When a wait of `timeout` seconds runs out. None is never."""

    def __init__(self, timeout: float | None) -> None:
        self.seconds = as_seconds(timeout)
        self._end = time.monotonic() + self.seconds

    def left(self, most: float = math.inf) -> float:
        """The seconds that remain, but no more than `most`."""
        return max(0.0, min(self._end - time.monotonic(), most))

    def missed(self, waiting_for: str, code: int = Code.STREAM_TIMEOUT) -> AclTimeoutError:
        """The error for having run out."""
        return AclTimeoutError(
            f"Gave up after {self.seconds:g} s of waiting for {waiting_for}. "
            "Allow more time, or if it hangs, ask `acl-guard doctor PID` what it waits on.",
            int(code),
            "aclrtSynchronizeStream" if code == Code.STREAM_TIMEOUT else "aclrtSynchronizeEvent",
        )

    def retry_while_busy(self, attempt: Callable[[], int]) -> int:
        """Repeat `attempt` until no other thread is using its handle, and return its status."""
        while (status := attempt()) == Status.BUSY:
            if not self.left():
                raise self.missed("another thread to finish using the handle")
            time.sleep(NAP_SECONDS)
        return status


FOREVER, NOW = Deadline(None), Deadline(0)


def for_close(timeout: float | None = CLOSE_SECONDS) -> Deadline:
    """The deadline of a close. After Ctrl-C, the usual timeout gives way to a short one."""
    deadline = Deadline(timeout)
    is_cut_short = deadline.seconds == CLOSE_SECONDS and _is_interrupted()
    return Deadline(GRACE_SECONDS) if is_cut_short else deadline


def _is_interrupted() -> bool:
    if (error := sys.exc_info()[1]) is None:
        return vars(sys).get("last_type") is KeyboardInterrupt and not hasattr(sys, "ps1")
    if KeyboardInterrupt in (type(error), type(error.__context__)):
        return True
    if type(error).__name__ == "CancelledError":
        import signal

        # `asyncio.run` turns the first Ctrl-C into a cancellation, and only its handler knows.
        handler = getattr(signal.getsignal(signal.SIGINT), "func", None)
        return bool(getattr(getattr(handler, "__self__", None), "_interrupt_count", 0))
    return False
