"""Makes Ascend NPU resources hard to leak, and a leak easy to find.

Names are imported on first use, so importing the package loads no runtime and no numpy.
"""

import atexit
import sys

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest.
if TYPE_CHECKING:
    from acl_guard import preflight, sim, testing
    from acl_guard.errors import (
        AclError,
        AclGuardError,
        AclTimeoutError,
        ClosedError,
        EventsExhaustedError,
        InputError,
        LeakError,
        MisuseError,
        OutOfMemoryError,
        RuntimeNotFoundError,
        StreamsExhaustedError,
    )
    from acl_guard.guards.device import Context, Device
    from acl_guard.guards.event import Event, EventPool
    from acl_guard.guards.memory import DeviceBuffer, HostBuffer
    from acl_guard.guards.owned import Owned, check
    from acl_guard.guards.stream import Stream
    from acl_guard.ledger.monitor import Monitor
    from acl_guard.ledger.own import snapshot, step
    from acl_guard.ledger.snapshot import Snapshot
    from acl_guard.scopes.blocks import keep, label
    from acl_guard.testing.gate import no_leaks

__version__ = "0.1.0"

__all__ = [
    "AclError", "AclGuardError", "AclTimeoutError", "ClosedError", "Context", "Device",
    "DeviceBuffer", "Event", "EventPool", "EventsExhaustedError", "HostBuffer", "InputError",
    "LeakError", "MisuseError", "Monitor", "OutOfMemoryError", "Owned", "RuntimeNotFoundError",
    "Snapshot", "Stream", "StreamsExhaustedError", "check", "keep", "label", "no_leaks",
    "preflight", "sim", "snapshot", "step", "testing",
]  # fmt: skip

_PACKAGES = ("preflight", "sim", "testing")
_HOMES = {
    "errors": [name for name in __all__ if name.endswith("Error")],
    "guards.device": ["Context", "Device"],
    "guards.event": ["Event", "EventPool"],
    "guards.memory": ["DeviceBuffer", "HostBuffer"],
    "guards.owned": ["Owned", "check"],
    "scopes.blocks": ["keep", "label"],
    "guards.stream": ["Stream"],
    "ledger.monitor": ["Monitor"],
    "ledger.own": ["snapshot", "step"],
    "ledger.snapshot": ["Snapshot"],
    "testing.gate": ["no_leaks"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _PACKAGES:
            return import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                found = globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


@atexit.register  # Now, so that it runs after the handlers of whatever imports us.
def _close_devices() -> None:
    if bindings := sys.modules.get(f"{__name__}.guards.bindings"):
        bindings.close_at_exit()
