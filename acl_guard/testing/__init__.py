"""Leak gates and fault injection for test suites.

Names are imported on first use, since pytest imports the plugin in here on every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acl_guard.testing.faults import fail
    from acl_guard.testing.gate import no_leaks
    from acl_guard.testing.steady import assert_steady
    from acl_guard.testing.sweep import sweep_failures

__all__ = ["assert_steady", "fail", "no_leaks", "sweep_failures"]

_HOMES = {
    "assert_steady": "steady",
    "fail": "faults",
    "no_leaks": "gate",
    "sweep_failures": "sweep",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
