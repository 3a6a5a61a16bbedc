"""What it means that a native library made a call."""

import re

from acl_guard.frameworks import owner_of
from acl_guard.runtime.ledger import Origin, origin_of

_BRIDGE = re.compile(r"(.*/)?(libffi|_ctypes\.|_cffi_backend\.|acl\.so$|libacl_guard)[^/]*")
_INTERPRETER = re.compile(r"(.*/)?(lib)?python[\d.]*[a-z]?(\.so[\d.]*)?")


def is_bridge(library: str) -> bool:
    """Whether it only passes Python's calls on, so that its frames tell nothing."""
    return bool(_BRIDGE.fullmatch(library))


def is_interpreter(library: str) -> bool:
    """Whether it is CPython itself."""
    return bool(_INTERPRETER.fullmatch(library))


def may_be_users(library: str) -> bool:
    """Whether its source lines could mean something to the user."""
    is_cann = origin_of(library) != Origin.PROGRAM
    return not (is_cann or is_bridge(library) or is_interpreter(library) or owner_of(library))
