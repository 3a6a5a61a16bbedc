"""Loads the extension that holds the cffi binding. `_native.pyi` has the types."""

from __future__ import annotations

import os
import re
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from typing import Any

from acl_guard.errors import log_warning

CORE_NAME = "libacl_guard.so"


def _bind() -> tuple[Any, bool]:
    """The cffi module, and whether it is a guest beside the preloaded core of another version."""
    try:
        from _acl_guard import _core as shared

        if shared.lib.ag_layout() == shared.lib.ag_binding_layout():
            return shared, False
    except ImportError:  # That core may lack one of our functions.
        if not _loaded_core():
            raise
    from _acl_guard.guest import _core as guest

    log_warning(
        f"acl_guard: another version is tracking this process ({_loaded_core()}). Guards work, but "
        "gates see only guards, and that version's report knows nothing of `keep`, labels and "
        f"pools. Start the program with `{sys.executable} -m acl_guard run`."
    )
    return guest, True


def _loaded_core() -> str:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    found = re.search(f"/.*/{re.escape(CORE_NAME)}", maps)
    return found[0] if found else ""


_core, IS_GUEST = _bind()
ffi, lib = _core.ffi, _core.lib
BINARIES = Path(_core.__file__).parents[IS_GUEST]


_spec = ModuleSpec("_handle", ExtensionFileLoader("_handle", _core.__file__), origin=_core.__file__)
_handle = _spec.loader.create_module(_spec)
Handle, current_scope, collect = _handle.Handle, _handle.current_scope, _handle.collect


def text(characters: Any) -> str:
    """A C string as text. NULL is empty."""
    return str(ffi.string(characters).decode(errors="replace")) if characters else ""
