"""Makes Ascend NPU resources hard to leak, and a leak easy to find.

Names are imported on first use, so importing the package loads no runtime and no numpy.
"""

import atexit
import sys

__version__ = "0.1.0"

_PACKAGES = ("preflight", "sim", "testing")
_NAMES_BY_HOME = {
    "errors": "AclError AclGuardError AclTimeoutError ClosedError EventsExhaustedError "
    "InputError LeakError MisuseError OutOfMemoryError RuntimeNotFoundError "
    "StreamsExhaustedError",
    "guards.device": "Context Device MemoryInfo",
    "guards.event": "Event EventPool PoolStats",
    "guards.memory": "DeviceBuffer HostBuffer",
    "guards.owned": "Owned check",
    "guards.stream": "Stream StreamLike",
    "ledger.model": "Call Coverage DeviceState Finding Frame Group Process Shortage Site",
    "ledger.monitor": "Monitor",
    "ledger.own": "snapshot step",
    "ledger.snapshot": "Snapshot",
    "runtime.chips": "Limits",
    "scopes.blocks": "keep label",
    "testing.gate": "no_leaks",
}
_HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}

__all__ = sorted([*_HOMES, *_PACKAGES])


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__


@atexit.register  # Now, so that it runs after the handlers of whatever imports us.
def _close_devices() -> None:
    if devices := sys.modules.get(f"{__name__}.guards._devices"):
        devices.close_at_exit()
