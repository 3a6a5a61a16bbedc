"""The exception tree, and the names of the runtime's error codes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

TYPE_CHECKING = False  # Importing `typing` would double the cost of `import acl_guard`.
if TYPE_CHECKING:
    from typing import Any


class AclGuardError(Exception):
    """Base of every error that acl_guard raises."""


class AclError(AclGuardError):
    """A call into the runtime failed: `function` returned `code`, whose name is `name`."""

    def __init__(self, message: str, code: int = 0, function: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.name = code_name(code)
        self.function = function


class OutOfMemoryError(AclError, MemoryError):
    """There is not enough device memory or pinned host memory."""


class StreamsExhaustedError(AclError):
    """The device has no stream left."""


class EventsExhaustedError(AclError):
    """The device, or an event pool, has no event ID left."""


class AclTimeoutError(AclError):
    """A wait ran out of time. The work that it waited for is still pending."""


class ClosedError(AclGuardError):
    """A guard was used after it was closed, or after other code released its handle."""


class MisuseError(AclGuardError):
    """A call was refused because the runtime would fail, hang or corrupt data."""


class RuntimeNotFoundError(AclGuardError):
    """No usable ACL library was found."""


class InputError(AclGuardError, ValueError):
    """An argument, setting or file has a value that cannot be used."""


class InputTypeError(InputError, TypeError):
    """An argument is of a type that cannot be used."""


class LeakError(AclGuardError, AssertionError):
    """A gate saw `leaks` (groups of handles, largest first) or misuse (`findings`)."""

    def __init__(
        self, message: str, leaks: Sequence[Any] = (), findings: Sequence[Any] = ()
    ) -> None:
        super().__init__(message)
        self.leaks = list(leaks)
        self.findings = list(findings)


def log_warning(message: str) -> None:
    """Say something that cannot be raised."""
    import logging

    logging.getLogger("acl_guard").warning("%s", message)


def code_name(code: int) -> str:
    """The vendor's name for an error code, such as `ACL_ERROR_RT_CONTEXT_NULL` for 107002."""
    return _code_names().get(code, "UNKNOWN")


@functools.cache
def _code_names() -> dict[int, str]:
    from pathlib import Path

    names = {0: "ACL_SUCCESS"}
    for line in Path(__file__).with_name("error_codes.txt").read_text("ascii").splitlines():
        if not line.startswith("#"):
            first, *run = line.split()
            names |= {code: f"ACL_ERROR_{name}" for code, name in enumerate(run, int(first))}
    return names
