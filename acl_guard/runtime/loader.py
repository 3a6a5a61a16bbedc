"""Finds the ACL library and loads it, once for the process."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from acl_guard.errors import InputError, RuntimeNotFoundError
from acl_guard.runtime import calls, core
from acl_guard.runtime._native import lib
from acl_guard.runtime.chips import Limits, limits_of
from acl_guard.runtime.tables import Code

SIMULATOR_FOLDER = core.BINARIES / "sim"
PYACL_FOLDER = SIMULATOR_FOLDER / "python"

_NAMES = ("libacl_rt.so", "libascendcl.so")  # From CANN 8.5, and before.
_ROOT_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_ROOTS = ("cann", "ascend-toolkit/latest", "nnrt/latest", "nnae/latest")
_ADVICE = (
    "Source CANN's set_env.sh, or set ACL_GUARD_RUNTIME to the library's path. "
    "To work without an NPU, choose the simulator with ACL_GUARD_RUNTIME=sim."
)


class Runtime(NamedTuple):
    """The library that guards call."""

    path: str
    simulated: bool


_lock = threading.RLock()
_loaded: Runtime | None = None


def simulator_path() -> str:
    """The simulated `libascendcl.so`."""
    return os.fspath(SIMULATOR_FOLDER / "libascendcl.so")


def is_simulator(path: str) -> bool:
    """Whether `path` is one of the simulator's builds, in this environment or another."""
    return bool(path) and "/_acl_guard/sim/" in f"{Path(path).resolve()}/"


def loaded() -> Runtime | None:
    """The runtime, if `load` has succeeded."""
    return _loaded


def load(choice: str | None = None) -> Runtime:
    """Load the runtime and track it. `choice` stands in for an unset ACL_GUARD_RUNTIME.

    The first success is final. So is a runtime that other code has loaded, unless one is chosen.
    """
    global _loaded
    if _loaded is None:
        with _lock:
            _loaded = _loaded or _load(os.environ.get("ACL_GUARD_RUNTIME", ""), choice)
    return _loaded


def watch() -> None:
    """Track whatever runtime the process uses, and load one only if it is chosen by name."""
    if _loaded is None:
        if os.environ.get("ACL_GUARD_RUNTIME"):
            load()
        core.watch()


def simulator_settings() -> dict[str, Any]:
    """What the loaded simulator is set to now. Empty for a real runtime."""
    if not (_loaded and _loaded.simulated):
        return {}
    import ctypes
    import json

    library = ctypes.CDLL(_loaded.path)
    library.aclsimSettings.restype = ctypes.c_void_p
    text = ctypes.c_void_p(library.aclsimSettings())
    try:
        return dict(json.loads(os.fsdecode(ctypes.string_at(text))))
    finally:
        library.aclsimFreeText(text)


def device_limits() -> Limits:
    """The loaded runtime's chip and its limits. The simulator's can be set to others."""
    limits, settings = limits_of(calls.ask_text("aclrtGetSocName")), simulator_settings()
    return limits._replace(**{k: settings[k] for k in Limits._fields[1:] if k in settings})


def check_simulator_settings(path: str) -> None:
    """Raise InputError if the simulator at `path` cannot use ACL_GUARD_SIM."""
    import ctypes

    complain = ctypes.CDLL(path).aclsimSettingsError
    complain.restype = ctypes.c_char_p
    if complaint := complain():
        raise InputError(os.fsdecode(complaint))


def _load(setting: str, choice: str | None) -> Runtime:
    core.watch()
    present = core.provider("aclrtMalloc")
    if choice == "sim" and not is_simulator(setting):
        setting = present if is_simulator(present) else "sim"
    setting = simulator_path() if setting == "sim" else setting or choice or present
    refusals = []
    for candidate in [setting] if setting else _candidates():
        try:
            return _open(candidate, present)
        except OSError as error:
            if setting or not str(error).startswith(f"{candidate}: cannot open"):
                refusals.append(f"  {error}")
    what = f"The ACL runtime {setting} cannot be used." if setting else "No CANN runtime was found."
    raise RuntimeNotFoundError("\n".join([what, *dict.fromkeys(refusals), _ADVICE]))


def _candidates() -> Iterator[str]:
    yield from _NAMES
    chosen = filter(None, map(os.environ.get, _ROOT_VARIABLES))
    usual = (f"{base}/Ascend/{root}" for base in ("/usr/local", Path.home()) for root in _ROOTS)
    for root in (*chosen, *usual):
        for folder in ("lib64", f"{os.uname().machine}-linux/lib64"):
            yield from (f"{root}/{folder}/{name}" for name in _NAMES)


def _open(candidate: str, present: str) -> Runtime:
    import _ctypes
    import ctypes

    library = ctypes.CDLL(candidate)
    try:
        core.hook_loaded_libraries()
        if not hasattr(library, "aclrtMalloc"):
            raise OSError(f"{candidate} has no aclrtMalloc, so it is not an ACL library")
        lib.ag_use_runtime(os.fsencode(candidate))
        path = os.path.realpath(core.provider("aclrtMalloc"))
        _refuse_stub(path)
        if present and Path(present).resolve().parent != Path(path).parent:
            lib.ag_use_runtime(os.fsencode(present))
            raise OSError(f"the process has already loaded another runtime, {present}")
    except OSError:
        _ctypes.dlclose(library._handle)
        core.hook_loaded_libraries()
        raise
    simulated = hasattr(library, "aclsimSetObserver")
    if simulated:
        check_simulator_settings(path)
        _offer_pyacl(path)
    return Runtime(path, simulated)


def _refuse_stub(path: str) -> None:
    # CANN keeps them at most three folders deep, as in devlib/linux/aarch64.
    in_stub_folder = {"stub", "devlib"} & set(Path(path).parts[-4:-1])
    if in_stub_folder or calls.version()[0] == Code.STUB_MODE:
        raise OSError(f"{path} is CANN's link-time stub, which cannot run anything")


def _offer_pyacl(path: str) -> None:
    """Make `import acl`, here and in children, use the simulator that was chosen."""
    if not os.environ.get("ACL_GUARD_RUNTIME"):
        os.environ["ACL_GUARD_RUNTIME"] = "sim" if Path(path).samefile(simulator_path()) else path
    if os.fspath(PYACL_FOLDER) not in sys.path:
        sys.path.insert(0, os.fspath(PYACL_FOLDER))
