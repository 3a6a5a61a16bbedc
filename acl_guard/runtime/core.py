"""Attaching the core to the runtime. Importing this loads no runtime and hooks nothing."""

from __future__ import annotations

import functools
import os
from enum import IntEnum
from pathlib import Path

from acl_guard.runtime._native import BINARIES as BINARIES
from acl_guard.runtime._native import CORE_NAME, IS_GUEST, ffi, lib
from acl_guard.runtime.tables import FUNCTIONS

LIBRARY = BINARIES / CORE_NAME

lib.ag_hide_frames(os.fsencode(Path(__file__).parent.parent))
lib.ag_hide_frames(os.fsencode(BINARIES))


class Escape(IntEnum):
    """Why a program's calls would not reach its job. See csrc/api.h."""

    NONE = lib.AG_NO_ESCAPE
    ENVIRONMENT = lib.AG_ESCAPE_ENVIRONMENT
    STATIC = lib.AG_ESCAPE_STATIC
    PRIVILEGED = lib.AG_ESCAPE_PRIVILEGED
    SANDBOX = lib.AG_ESCAPE_SANDBOX


def escape_of(program: str) -> Escape:
    """The escape that follows from a program's file alone."""
    return Escape(lib.ag_escape_of(os.fsencode(program)))


def provider(function: str) -> str:
    """The library that provides an ACL function, or "" if none that is loaded does."""
    path = lib.ag_provider(FUNCTIONS[function])
    return os.fsdecode(ffi.string(path)) if path else ""


@functools.cache
def watch() -> None:
    """Track the runtime from now on, whether it is loaded already or whoever loads it later."""
    # In the global scope, the core hears of each library as it is loaded. By its bare name it is
    # the one in use, which `acl-guard run` may have brought from another environment.
    ffi.dlopen(CORE_NAME, os.RTLD_NOW | os.RTLD_GLOBAL | os.RTLD_NOLOAD)
    hook_loaded_libraries()
    if provider("aclrtMalloc") and os.environ.get("ACL_GUARD_INTERPOSE") != "0" and not IS_GUEST:
        _hook_ctypes_functions()


def hook_loaded_libraries() -> None:
    """Hook what is loaded now. That is safe only in a library's initialiser, so load one."""
    if IS_GUEST:  # It only looks functions up.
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
