"""How guards report trouble."""

from __future__ import annotations

import functools

from acl_guard.errors import AclGuardError
from acl_guard.runtime import failures
from acl_guard.runtime.tables import Resource


def failure(status: int, doing: str, function: str = "") -> AclGuardError:
    """The error for a status. `doing` completes "Cannot ..."."""
    return failures.from_status(status, doing, function, _holders)


def ensure(status: int, doing: str, function: str = "") -> None:
    """Raise the error for `status`, unless it is 0."""
    if status:
        raise failure(status, doing, function)


def log_warning(message: str) -> None:
    """Say something that cannot be raised."""
    import logging

    logging.getLogger("acl_guard").warning("%s", message)


def _holders(resource: Resource, function: str) -> tuple[list[str], str]:
    from acl_guard.report import holders

    return holders.describe(resource, function)


code_failure = functools.partial(failures.from_code, function="", holders=_holders)
"""The error for a code that other code's call returned, which cannot be a `Status`."""
