"""The binding to the C core. Importing it loads no runtime and hooks nothing."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from _acl_guard import _core

from acl_guard.errors import AclGuardError

ffi: Any = _core.ffi
lib: Any = _core.lib

BINARIES = Path(_core.__file__).parent
LIBRARY = BINARIES / "libacl_guard.so"

if lib.ag_layout() != lib.AG_LAYOUT:
    raise AclGuardError(
        "Another version of acl_guard is preloaded in this process. "
        "Start it with the `acl-guard run` of this environment."
    )
lib.ag_hide_frames(os.fsencode(Path(__file__).parent.parent))
lib.ag_hide_frames(os.fsencode(BINARIES))


def text(characters: Any) -> str:
    """A C string as text. NULL is empty."""
    return str(ffi.string(characters).decode(errors="replace")) if characters else ""


def _until_null(entry_at: Callable[[int], Any]) -> list[Any]:
    return list(itertools.takewhile(bool, map(entry_at, itertools.count())))


ROWS = _until_null(lib.ag_row_of)
"""The table of calls, by function number."""
FUNCTION_NAMES = [text(row.name) for row in ROWS]
FUNCTIONS = {name: number for number, name in enumerate(FUNCTION_NAMES) if name.startswith("acl")}
KIND_NAMES = [text(name) for name in _until_null(lib.ag_kind_name)]
KINDS = {name: number for number, name in enumerate(KIND_NAMES) if name}


def provider(function: str) -> str:
    """The library that provides an ACL function, or "" if none that is loaded does."""
    path = lib.ag_provider(FUNCTIONS[function])
    return os.fsdecode(ffi.string(path)) if path else ""


@functools.cache
def watch() -> None:
    """Track the runtime from now on, whether it is loaded already or whoever loads it later."""
    # In the global scope, the core hears of each library as it is loaded.
    ffi.dlopen(os.fspath(LIBRARY), ffi.RTLD_NOW | ffi.RTLD_GLOBAL)
    hook_loaded_libraries()
    if provider("aclrtMalloc") and os.environ.get("ACL_GUARD_INTERPOSE") != "0":
        _hook_ctypes_functions()


def hook_loaded_libraries() -> None:
    """Hook what is loaded now. That is safe only in a library's initialiser, so load one."""
    ffi.dlclose(ffi.dlopen(os.fspath(BINARIES / "libacl_guard_attach.so")))


def _hook_ctypes_functions() -> None:
    """ctypes keeps the addresses that it looked up before there were hooks."""
    import ctypes
    import gc

    base = ctypes._CFuncPtr  # type: ignore[attr-defined]
    for found in gc.get_objects():
        if issubclass(type(found), base):  # isinstance would wake lazy proxies.
            target = ctypes.c_void_p.from_address(ctypes.addressof(found))
            if hook := lib.ag_hook_for(target.value or 0):
                target.value = hook
