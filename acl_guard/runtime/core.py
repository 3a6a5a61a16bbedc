"""The binding to the C core. Importing it loads no runtime and hooks nothing."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_NAME = "libacl_guard.so"


def _bind() -> tuple[Any, bool]:
    """The cffi module, and whether it is a guest beside the preloaded core of another version."""
    try:
        from _acl_guard import _core as shared

        if shared.lib.ag_layout() == shared.lib.ag_binding_layout():
            return shared, False
    except ImportError:  # That core may lack one of our functions.
        if not _loaded_core():
            raise
    import logging

    from _acl_guard.guest import _core as guest

    logging.getLogger("acl_guard").warning(
        "acl_guard: another version is tracking this process (%s). Guards work, but gates see "
        "only guards, and that version's report knows nothing of `keep`, labels and pools. "
        "Start the program with `%s -m acl_guard run`.",
        _loaded_core(),
        sys.executable,
    )
    return guest, True


def _loaded_core() -> str:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    found = re.search(f"/.*/{re.escape(_NAME)}", maps)
    return found[0] if found else ""


_core, _IS_GUEST = _bind()
ffi: Any = _core.ffi
lib: Any = _core.lib

BINARIES = Path(_core.__file__).parents[_IS_GUEST]
LIBRARY = BINARIES / _NAME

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
    # In the global scope, the core hears of each library as it is loaded. By its bare name it is
    # the one in use, which `acl-guard run` may have brought from another environment.
    ffi.dlopen(_NAME, ffi.RTLD_NOW | ffi.RTLD_GLOBAL | ffi.RTLD_NOLOAD)
    hook_loaded_libraries()
    if provider("aclrtMalloc") and os.environ.get("ACL_GUARD_INTERPOSE") != "0" and not _IS_GUEST:
        _hook_ctypes_functions()


def hook_loaded_libraries() -> None:
    """Hook what is loaded now. That is safe only in a library's initialiser, so load one."""
    if _IS_GUEST:  # It only looks functions up.
        lib.ag_attach()
    else:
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
